"""Set aside the networks of one kind, to measure how well a predictor transfers to them."""

from collections.abc import Sequence

import pyarrow as pa
from pydantic import Field

from hiddenprobe.core.errors import InputError, unknown
from hiddenprobe.core.settings import Settings
from hiddenprobe.networks.registry import parse_architecture

FROM_ARCHITECTURE = ("depth", "activation")


class Holdout(Settings):
    """The groups in which some network has one of `values` in `column` leave train, val and test."""

    column: str
    values: tuple[bool | float | str, ...] = Field(min_length=1)

    def source_column(self, available: Sequence[str]) -> str:
        if self.column in FROM_ARCHITECTURE:
            return "architecture"
        scalars = [name for name in available if name != "weights"]
        if self.column not in scalars:
            raise InputError(
                f"holdout.column: {unknown('column', self.column, [*scalars, *FROM_ARCHITECTURE])}"
            )
        return self.column

    def groups(self, rows: pa.Table) -> set[str]:
        cells = rows[self.source_column(rows.column_names)].to_pylist()
        matching = {cell for cell in set(cells) if self._values_of(cell) & set(self.values)}
        return {
            group for group, cell in zip(rows["group"].to_pylist(), cells, strict=True) if cell in matching
        }

    def _values_of(self, cell: str) -> set[object]:
        if self.column not in FROM_ARCHITECTURE:
            return {cell}
        architecture = parse_architecture(cell)
        if self.column == "depth":
            return {architecture.depth}
        return set(architecture.activations)
