"""`report.html`: one offline page for a run, and one for a comparison."""

from pathlib import Path
from typing import Any

from jinja2 import Environment, FileSystemLoader, StrictUndefined

from mintood.runtime.terminal import printable


def render(template: str, **facts: Any) -> str:
    """Jinja escapes all of `facts`."""
    environment = Environment(
        loader=FileSystemLoader(Path(__file__).parent),
        autoescape=True,
        undefined=StrictUndefined,
        trim_blocks=True,
        lstrip_blocks=True,
    )
    return printable(environment.get_template(f"{template}.jinja").render(facts))
