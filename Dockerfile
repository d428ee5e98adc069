# torch's wheels carry the CUDA libraries, so the host needs only NVIDIA's driver and toolkit.
FROM python:3.12-slim AS build
WORKDIR /source
COPY setup.cfg pyproject.toml README.md LICENSE ./
COPY runtime runtime
COPY store store
COPY extract extract
COPY train train
# For example [ray].
ARG EXTRAS=""
# torch's default build needs driver 580 and a card from Turing on. cu126 serves older ones.
ARG CUDA=""
ARG TORCH_BUILDS=https://download.pytorch.org/whl
# hadolint ignore=DL3013
RUN python -m venv /opt/mintood \
    && if [ -n "${CUDA}" ]; then \
        /opt/mintood/bin/pip install --no-cache-dir --index-url "${TORCH_BUILDS}/${CUDA}" torch torchvision; \
    fi \
    && /opt/mintood/bin/pip install --no-cache-dir ".${EXTRAS}"

FROM python:3.12-slim
COPY --from=build /opt/mintood /opt/mintood
# Any user id must work: it has no home, and no entry in /etc/passwd for torch to look up.
# enroot and pyxis pass no GPU to an image that does not ask for one.
ENV PATH=/opt/mintood/bin:$PATH \
    HF_HOME=/models \
    HOME=/tmp \
    USER=mintood \
    NUMBA_CACHE_DIR=/tmp/numba \
    PYTHONUNBUFFERED=1 \
    NVIDIA_VISIBLE_DEVICES=all \
    NVIDIA_DRIVER_CAPABILITIES=compute,utility
# Presets whose models are baked in, such as "default small". Otherwise mount a volume at /models.
ARG PRESETS=""
RUN mkdir /models /data \
    && for preset in ${PRESETS}; do mintood-extract --download-only --preset "$preset" || exit 1; done \
    && chmod -R a+rwX /models /data
USER 1000:1000
WORKDIR /data
# With no shell in between, the command is process 1 and receives SIGTERM.
CMD ["mintood-extract", "--help"]
