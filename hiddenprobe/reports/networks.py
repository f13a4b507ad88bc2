"""What any page may show: the networks' logs, the probes, and a network's response to them."""

import base64
import io
import json
from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np

from hiddenprobe.networks.families.huggingface.probes import texts_of
from hiddenprobe.networks.family import Bank
from hiddenprobe.networks.hparams import PREFIX
from hiddenprobe.reports.pages import Page, Plot, Section, Table

METRIC = "metrics."
MAX_LOGGED = 24  # metrics, and as many hyperparameters
MAX_PICTURES, SHEET_PIXELS, MAX_TEXTS = 32, 640, 500
MAX_RESPONSES, PIXELS = 2**21, 32  # numbers of all networks together; and the side of a response's picture
OWN_INPUTS = (
    "This page holds your own inputs, or probes that were learned from them. Share it as you would those."
)


def logged_columns(metrics: Sequence[Mapping[str, float]], hparams: Sequence[Mapping[str, Any]]) -> Table:
    """Return a column for each metric and hyperparameter that differs between the networks."""
    table = Table()
    for prefix, rows in ((METRIC, metrics), (PREFIX, hparams)):
        columns = Table()
        for name in sorted({name for row in rows for name in row}):
            values = [row.get(name) for row in rows]
            if not all(type(value) in (int, float) for value in values if value is not None):
                values = [value if isinstance(value, str | None) else json.dumps(value) for value in values]
            if len(set(values)) > 1 and len(columns) < MAX_LOGGED:
                columns[prefix + name] = values
        table |= columns
    return table


def is_numeric(column: Sequence[Any]) -> bool:
    return not any(isinstance(cell, str) for cell in column)


def scale_for(column: Sequence[Any]) -> dict[str, str]:
    """A learning rate, or anything else that spans decades, gets a logarithmic scale."""
    known = [cell for cell in column if cell is not None]
    return {"type": "log"} if known and 0 < 50 * min(known) < max(known) else {}


def probes_section(page: Page, banks: Mapping[str, Bank], are_own: bool) -> Section:
    """Show each bank, under its title. The page's verdict is told if they are the user's own inputs."""
    plots, texts = [], list[tuple[str, int, str]]()
    for title, bank in banks.items():
        for name, route in bank.items():
            if route.dtype.kind == "f":
                plots.append(
                    _picture(page, f"{title}: {len(route):,}" + f" ({name})" * (len(bank) > 1), route)
                )
            else:
                shown = (
                    texts_of(route) if name == "text" else [" ".join(map(str, ids.ravel())) for ids in route]
                )
                texts += [(title, index, text[:500]) for index, text in enumerate(shown[:MAX_TEXTS])]
    if are_own and (plots or texts):
        page.verdict.append(OWN_INPUTS)
    table = dict(zip(("bank", "probe", "text"), map(list, zip(*texts, strict=True)), strict=False))
    limits = f"Up to {MAX_PICTURES} images or vectors, or {MAX_TEXTS} texts, of each bank. A vector is a row."
    return Section("Probes", [limits, *[OWN_INPUTS] * are_own], plots, table)


def _picture(page: Page, title: str, route: np.ndarray) -> Plot:
    import altair as alt
    from PIL import Image

    if route.shape[1:] == (2,):
        points = {"probe": list(range(len(route))), "x": route[:, 0].tolist(), "y": route[:, 1].tolist()}
        chart = page.chart(points).mark_point(size=25).encode(x="x:Q", y="y:Q")
        return Plot(chart.properties(title=title, width=240, height=240), list(points))
    sheet = Image.fromarray(np.rint(255 * contact_sheet(route[:MAX_PICTURES])).astype(np.uint8))
    height = int(np.clip(SHEET_PIXELS * sheet.height / sheet.width, 100, SHEET_PIXELS))
    sheet.resize((SHEET_PIXELS, height), Image.Resampling.NEAREST).save(png := io.BytesIO(), "PNG")
    address = f"data:image/png;base64,{base64.b64encode(png.getvalue()).decode()}"
    size = {"width": SHEET_PIXELS // 2, "height": height // 2}
    chart = page.chart({"_url": [address]}).mark_image(
        **size, x=0, y=0, align="left", baseline="top", aspect=False, tooltip=None
    )
    return Plot(chart.encode(url=alt.Url("_url:N")).properties(title=title, **size))


def contact_sheet(route: np.ndarray) -> np.ndarray:
    """Tile probes as pictures, eight to a row, on one scale from 0 to 1."""
    pictures = (route - route.min()) / (np.ptp(route) or 1)
    if route.ndim <= 2:  # vectors are the rows of one picture
        return pictures.reshape(len(route), -1)
    if route.ndim == 4:
        pictures = pictures.transpose(0, 2, 3, 1) if route.shape[1] == 3 else pictures.mean(1)
    else:
        pictures = pictures.reshape(len(route), -1, route.shape[-1])
    margins = [(0, -len(pictures) % 8), (0, 1), (0, 1), (0, 0)][: pictures.ndim]
    pictures = np.pad(pictures, margins, constant_values=1)
    return np.vstack([np.hstack(list(pictures[start : start + 8])) for start in range(0, len(pictures), 8)])


def makes_pictures(bank: Bank) -> bool:
    """Return whether the probes are points of a plane, as an INR's are."""
    return list(bank) == ["input"] and bank["input"].shape[1:] == (2,) and bank["input"].dtype.kind == "f"


def response_section(page: Page, bank: Bank, outputs: Sequence[np.ndarray | None]) -> Section | None:
    """Draw the chosen network's (probes, channels) outputs, where they make a picture."""
    import altair as alt

    if not makes_pictures(bank):
        return None
    points = bank["input"][: max(16, MAX_RESPONSES // (3 * len(outputs)))]

    def levels(output: np.ndarray | None) -> list[list[int]] | None:
        if output is None or not np.isfinite(output).all():
            return None
        channels = output[: len(points), : 3 if output.shape[1] == 3 else 1].T.astype(float)
        return (np.rint(15 * (channels - channels.min()) / (np.ptp(channels) or 1)).astype(int) * 17).tolist()

    page.networks["_response"] = list(map(levels, outputs))
    rows, columns = np.divmod(np.arange(PIXELS**2), PIXELS)
    centres = points.min(0) + np.ptp(points, axis=0) * (np.stack([rows, columns], 1) + 0.5) / PIXELS
    nearest = np.linalg.norm(centres[:, None] - points, axis=2).argmin(1)
    pixels = {"_row": rows.tolist(), "_column": columns.tolist(), "probe": nearest.tolist()}
    red, green, blue = (
        f"focus._response[min({index}, length(focus._response) - 1)][datum.probe]" for index in range(3)
    )
    chart = (
        page.chart(pixels)
        .transform_calculate(_colour=f"focus._response ? '' + rgb({red}, {green}, {blue}) : 'white'")
        .mark_rect(stroke=alt.ExprRef("datum._colour"), strokeWidth=1)
        .encode(alt.X("_column:O", axis=None), alt.Y("_row:O", axis=None), alt.Color("_colour:N", scale=None))
        .properties(width=8 * PIXELS, height=8 * PIXELS, title=alt.Title(alt.ExprRef("focus._name")))
    )
    caption = "The output of the network that you last clicked. Each pixel shows its nearest probe."
    return Section("Response", [caption], [Plot(chart, ["probe"])])
