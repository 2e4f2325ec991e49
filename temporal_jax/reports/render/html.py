"""The blocks of a report, and their self-contained HTML page. All text is escaped."""

import base64
import importlib.resources
from collections.abc import Sequence
from typing import NamedTuple

import jinja2

from temporal_jax.reports.render.tables import Table


class Heading(NamedTuple):
    level: int
    text: str


class Figure(NamedTuple):
    caption: str
    png: bytes


class Gallery(NamedTuple):
    """A table of figures."""

    caption: str
    header: Sequence[str]
    rows: Sequence[Sequence[Figure]]


class CollapsibleTable(NamedTuple):
    """A table that shows only its caption until it is clicked."""

    table: Table


Block = str | Heading | Table | Figure | Gallery | CollapsibleTable


def render_page(title: str, blocks: Sequence[Block]) -> str:
    environment = jinja2.Environment(autoescape=True, trim_blocks=True)
    environment.filters["uri"] = lambda png: (
        "data:image/png;base64," + base64.b64encode(png).decode()
    )
    template = importlib.resources.files(__package__).joinpath("page.html").read_text()
    named_blocks = [(type(block).__name__, block) for block in blocks]
    return environment.from_string(template).render(title=title, blocks=named_blocks)
