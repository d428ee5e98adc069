"""`mintood-store`."""

import json
from pathlib import Path

import click

from mintood.runtime.command import Command
from mintood.runtime.errors import format_list
from mintood.runtime.options import PATH, existing
from mintood.runtime.terminal import echo, printable

store_argument = click.argument("path", metavar="STORE", type=PATH)


@click.group(context_settings={"help_option_names": ["-h", "--help"]})
@click.version_option(package_name="mintood")
def main() -> None:
    """Look into, check, fill and tidy a store of features."""


@main.command(cls=Command)
@store_argument
@click.option("--json", "as_json", is_flag=True, help="Print it for programs.")
def info(path: Path, as_json: bool) -> None:
    """Show the clips, labels, recipe, size and failures."""
    from rich.console import Console
    from rich.filesize import decimal
    from rich.table import Table

    from mintood.store import Store
    from mintood.store.upkeep import describe

    store = Store(path)
    facts = describe(store)
    if as_json:
        echo(json.dumps(facts, indent=2))
        return
    size = f"{decimal(facts['bytes'])} in {facts['shards']:,} shards"
    echo(f"{path}: {len(store):,} clips, {len(store.failed):,} failed, {size}")
    for name, count in facts["features"].items():
        echo(f"  {name}: {count:,} clips; {store.recipe.describe(name)}")
    if facts["transcribed"]:
        transcriber = store.recipe.describe(store.recipe.transcriber or "")
        echo(f"  transcribed: {facts['transcribed']:,}; {transcriber}")
    for source, count in facts["sources"].items():
        echo(f"  source: {count:,} clips; {source}")
    splits = {name: facts["labels"].get(name) for name in ("train", "dev", "test", "")}
    counts = {name or "no split": labels for name, labels in splits.items() if labels}
    table = Table("label", box=None)
    for name in counts:
        table.add_column(name, justify="right")
    for label in sorted({label for labels in counts.values() for label in labels}):
        cells = (f"{sizes.get(label, 0):,}" for sizes in counts.values())
        table.add_row(printable(label) or "(none)", *cells)
    Console(markup=False, emoji=False).print("", table)
    for failure in store.failed:
        echo(f"failed: {failure.id}: {failure.reason}")
    for name in facts["missing_shards"]:
        echo(f"missing shard: {name}")


@main.command(cls=Command)
@store_argument
def verify(path: Path) -> None:
    """Check every checksum."""
    from mintood.store import Store, upkeep

    store = Store(path)
    echo(f"{path} is whole: {len(store):,} clips, {upkeep.verify(store):,} shards checked.")


@main.command("import", cls=Command)
@click.argument("folder", type=existing(file_okay=False))
@store_argument
@click.option("--text-model", metavar="MODEL", help="A BERT: bert-base-uncased by default.")
def import_(folder: Path, path: Path, text_model: str | None) -> None:
    """Convert the MIntOOD authors' tables and pickled features."""
    from mintood.store.authors import import_authors

    store = import_authors(folder, path, text_model=text_model)
    echo(f"{path}: {len(store):,} clips ({', '.join(store.modalities)})")


@main.command(cls=Command)
@store_argument
@click.argument("out", metavar="OUT.npz", type=click.Path(dir_okay=False, path_type=Path))
def export(path: Path, out: Path) -> None:
    """Write each clip's features, averaged over time, as NumPy arrays."""
    from mintood.store import Store
    from mintood.store.export import export

    store = Store(path)
    echo(f"{out}: {len(store):,} clips ({', '.join(export(store, out))})")


@main.command(cls=Command)
@store_argument
@click.argument("source", type=PATH)
def drop(path: Path, source: Path) -> None:
    """Remove one of the store's sources, and the clips that no other lists."""
    from mintood.store.upkeep import drop_source

    echo(f"{drop_source(path, source):,} clips have left {path}. `mintood-store gc` erases them.")


@main.command(cls=Command)
@store_argument
@click.option("--all", "everything", is_flag=True, help="Also the work of unfinished jobs.")
@click.option("--dry-run", is_flag=True, help="Only say what would go.")
def gc(path: Path, everything: bool, dry_run: bool) -> None:
    """Erase all that is left of clips and features that the store no longer has."""
    from rich.filesize import decimal

    from mintood.store.erasure import collect_garbage

    files, size, spared, shared_with = collect_garbage(path, everything, dry_run)
    echo(f"{'Would delete' if dry_run else 'Deleted'} {files:,} files, {decimal(size)}.")
    if spared:
        echo(f"Kept {spared:,} that an unfinished job may need; --all deletes them.")
    if shared_with:
        echo(
            f"Not erased: shards that {format_list(shared_with)} also uses. Delete or update that "
            "store, and run gc again."
        )
