"""Labels and groups as a caller gives them: a list, an array, a tensor or a column of a data frame."""

import math
import warnings
from collections.abc import Iterable, Mapping, Sequence, Set
from decimal import Decimal
from numbers import Real
from typing import Any

import numpy as np
from torch import Tensor

from hiddenprobe.errors import InputError
from hiddenprobe.zoo.folder.numbers import is_missing, is_number, number
from hiddenprobe.zoo.folder.targets import Target, as_classes, check_label_size, one_spelling


def read_labels(labels: Any, names: Sequence[str]) -> Target:
    """The labels by the networks' places. A network without one is left out.

    Numbers give regression. Text and booleans give classes, even text that spells a number.
    """
    cells = {place: cell for place, cell in enumerate(_column(labels, "labels", names)) if cell is not None}
    for place, cell in cells.items():
        if isinstance(cell, complex | bytes) or (isinstance(cell, Iterable) and not isinstance(cell, str)):
            raise InputError(
                f"{names[place]} has the label {cell!r:.60}. A label is one number, text or boolean; "
                "for several targets, fit a predictor for each."
            )
    if not any(map(_is_real, cells.values())):
        values, classes = as_classes(cells, "labels")
        if classes and len(classes) == len(values) and all(map(is_number, classes)):
            warnings.warn(
                "each label is text, and so a class of its own. Give numbers as numbers.", stacklevel=3
            )
        return values, classes
    values = {}
    for place, cell in cells.items():
        if _is_real(cell):
            check_label_size(cell, names[place])
            values[place] = float(cell)
        elif (value := number(str(cell).strip(), ".")) is not None:
            check_label_size(value, names[place])
            values[place] = value
        elif str(cell).strip() and not is_missing(str(cell).strip()):
            raise InputError(f"{names[place]} has the label {cell!r:.60}, though others have numbers.")
    return values, None


def read_groups(groups: Any, names: Sequence[str]) -> list[str]:
    """Each network's group. One that is in none makes a group of its own."""
    if groups is None:
        return [str(place) for place in range(len(names))]
    cells = _column(groups, "groups", names)
    texts = [f"\0{place}" if cell is None or cell == "" else str(cell) for place, cell in enumerate(cells)]
    spelling = one_spelling(texts)
    return [spelling[text] for text in texts]


def _column(given: Any, argument: str, names: Sequence[str]) -> list[Any]:
    """A plain Python value for each network, and None where there is none."""
    if isinstance(given, Tensor):
        given = given.tolist()
    elif hasattr(given, "to_pylist"):  # Arrow
        given = given.to_pylist()
    elif hasattr(given, "columns"):  # a data frame, over which a loop would go by column
        given = np.asarray(given, object).tolist()
    elif isinstance(given, np.ndarray):
        given = given.tolist()
    if not isinstance(given, Iterable) or isinstance(given, str | bytes | Mapping | Set):
        raise InputError(f"{argument} must be a list with one for each network, not {given!r:.60}.")
    cells = [_cell(value) for value in given]
    if len(cells) != len(names):
        raise InputError(f"there are {len(names):,} networks and {len(cells):,} {argument}.")
    return cells


def _cell(value: Any) -> Any:
    if isinstance(value, Tensor | np.ndarray | np.generic):
        value = value.tolist()
    if isinstance(value, list | tuple) and len(value) == 1:
        return _cell(value[0])
    if isinstance(value, float) and not math.isfinite(value):
        return None
    if isinstance(value, Decimal) and not value.is_finite():
        return None
    return None if str(value) == "<NA>" else value


def _is_real(cell: Any) -> bool:
    return isinstance(cell, Real | Decimal) and not isinstance(cell, bool)
