"""What the reports share: one HTML page with its figures inside it, on which users' text stays text."""

import base64
import io
import math
import os
import warnings
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from importlib.resources import files
from typing import Any, NamedTuple

import jinja2
import matplotlib
import numpy as np
from matplotlib.axes import Axes
from matplotlib.figure import Figure

WIDTH = 10  # of a figure, in inches
GENERATOR = '<meta name="generator" content="HiddenProbe">'
TextTable = list[list[str]]  # the header, then the rows


class Section(NamedTuple):
    heading: str
    captions: Sequence[str] = ()
    table: TextTable = []  # noqa: RUF012
    figure: Figure | None = None
    text: str = ""  # shown with its own line breaks
    notes: Sequence[str] = ()  # below the table
    folded: Mapping[str, Mapping[str, Any]] = {}  # tables of keys and values, each behind its title


@contextmanager
def plain_text_figures() -> Iterator[None]:
    """Draw and save figures within this. Without it, a dollar sign in a name would be read as a formula."""
    style: Any = {
        "text.parse_math": False,
        "axes.spines.top": False,
        "axes.spines.right": False,
        "pdf.fonttype": 42,
    }
    with matplotlib.rc_context(style), warnings.catch_warnings():
        warnings.filterwarnings("ignore", "Glyph .* missing from")  # the tables have such names whole
        yield


def render(title: str, sections: Sequence[Section]) -> str:
    template = jinja2.Environment(autoescape=True).from_string(
        (files(__package__) / "page.html").read_text("utf-8")
    )
    return template.render(title=title, sections=sections, png=_png)


def _png(figure: Figure) -> str:
    image = io.BytesIO()
    figure.savefig(image, format="png", dpi=110)
    return base64.b64encode(image.getvalue()).decode()


def pdf(figure: Figure) -> bytes:
    """Return a figure that `render` has already laid out. Without a date, equal figures give equal files."""
    file = io.BytesIO()
    figure.set_layout_engine(None)
    figure.savefig(file, format="pdf", metadata={"CreationDate": None})
    return file.getvalue()


def panels(count: int, columns: int, height: float) -> tuple[Figure, list[Axes]]:
    rows = math.ceil(count / columns)
    figure = Figure(figsize=(WIDTH, height * rows), layout="constrained")
    return figure, [figure.add_subplot(rows, columns, index + 1) for index in range(count)]


def short_names(names: Sequence[str], limit: int = 36) -> list[str]:
    """Return labels for a figure: the names without the folders that all share, and cut from the left."""
    shared = os.path.commonprefix(list(names)).rfind("/") + 1  # noqa: RUF071
    return [name[shared:] if len(name) - shared <= limit else f"…{name[1 - limit :]}" for name in names]


def contact_sheet(route: np.ndarray) -> np.ndarray:
    """Tile probes as pictures, eight to a row, on one scale from 0 to 1."""
    if route.ndim == 4:
        pictures = route.transpose(0, 2, 3, 1) if route.shape[1] == 3 else route.mean(1)
    elif route.ndim == 2:  # vectors are the rows of one picture
        return (route - route.min()) / (np.ptp(route) or 1)
    else:
        pictures = route.reshape(len(route), -1, route.shape[-1])
    pictures = (pictures - pictures.min()) / (np.ptp(pictures) or 1)
    margins = [(0, -len(pictures) % 8), (0, 1), (0, 1), (0, 0)][: pictures.ndim]
    pictures = np.pad(pictures, margins, constant_values=1)
    return np.vstack([np.hstack(list(pictures[start : start + 8])) for start in range(0, len(pictures), 8)])
