"""Set aside the networks of one kind, to measure how well a predictor transfers to them."""

from collections.abc import Sequence

import pyarrow as pa
from pydantic import Field

from hiddenprobe.core.errors import InputError, unknown
from hiddenprobe.core.settings import Settings
from hiddenprobe.networks.registry import parse_architecture
from hiddenprobe.zoo.table import HOLDOUT, REFERENCE

FROM_ARCHITECTURE = ("depth", "activation")


class Holdout(Settings):
    """Groups to move out of train, val and test, and to score as the split `holdout`."""

    column: str = Field(description="A column of the zoo table, `depth`, or `activation` (of any layer).")
    values: tuple[bool | float | str, ...] = Field(
        min_length=1, description="A group is held out if one of its networks has any of these."
    )

    def source_column(self, available: Sequence[str]) -> str:
        """Return the column of the zoo table that it reads, which must be among those `available`."""
        if self.column in FROM_ARCHITECTURE:
            return "architecture"
        scalars = [name for name in available if name not in ("weights", REFERENCE.name)]
        if self.column not in scalars:
            raise InputError(
                f"holdout.column: {unknown('column', self.column, [*scalars, *FROM_ARCHITECTURE])}"
            )
        return self.column

    def apply(self, rows: pa.Table) -> pa.Table:
        """Return the `rows` of a whole zoo, with the held-out groups moved to a split of their own."""
        import pyarrow.compute as pc

        column = rows[self.source_column(rows.column_names)]
        matching = [cell for cell in column.unique().to_pylist() if self._values_of(cell) & set(self.values)]
        if not matching:
            raise InputError(f"holdout: no network has {self.column} among {list(self.values)}.")
        groups = rows["group"].filter(pc.is_in(column, pa.array(matching, column.type))).unique()
        splits = pc.if_else(pc.is_in(rows["group"], groups), HOLDOUT, rows["split"])
        if "train" not in splits.unique().to_pylist():
            raise InputError("holdout: it leaves no network to train on.")
        return rows.set_column(rows.schema.get_field_index("split"), "split", splits)

    def _values_of(self, cell: str) -> set[object]:
        if self.column not in FROM_ARCHITECTURE:
            return {cell}
        architecture = parse_architecture(cell)
        return {architecture.depth} if self.column == "depth" else set(architecture.activations)
