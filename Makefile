PYTHON ?= python3
VENV ?= .venv
BIN = $(VENV)/bin
DEMO = build/demo

.PHONY: install demo test lint bench gpu

install: $(VENV)/.installed

$(VENV)/.installed: setup.cfg
	$(PYTHON) -m venv $(VENV)
	$(BIN)/pip install --quiet --editable .
	touch $@

$(VENV)/.tools: setup.cfg
	$(PYTHON) -m venv $(VENV)
	$(BIN)/pip install --quiet --editable '.[test,lint,ray]'
	touch $@ $(VENV)/.installed

demo: install
	$(BIN)/mintood-extract examples/clips $(DEMO)/clips.h5 --preset small
	$(BIN)/mintood-train $(DEMO)/clips.h5 --out $(DEMO)/model
	$(BIN)/mintood-predict $(DEMO)/model examples/new

test: $(VENV)/.tools
	OMP_NUM_THREADS=1 $(BIN)/pytest --numprocesses 2 --dist loadfile --no-loadscope-reorder

bench: install
	$(BIN)/python benchmarks/run.py $(CLIPS) $(OPTIONS)

gpu: $(VENV)/.tools
	$(BIN)/pytest tests/test_cuda.py
	$(BIN)/python benchmarks/run.py --device cuda $(CLIPS) $(OPTIONS)

# mypy and import-linter cannot follow an editable install, so they get a tree of links.
lint: $(VENV)/.tools
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	mkdir -p build/typing/mintood
	for room in runtime store extract train; do ln -sfn ../../../$$room build/typing/mintood/$$room; done
	$(BIN)/mypy -p mintood
	PYTHONPATH=build/typing $(BIN)/lint-imports
	$(BIN)/hadolint Dockerfile
