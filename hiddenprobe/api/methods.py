"""The argument `method` of `fit` and `load_predictor`, which is a name or the class itself."""

from typing import Any

from torch import nn

from hiddenprobe.core import user_code
from hiddenprobe.core.errors import InputError


def method_name(method: Any) -> str:
    if isinstance(method, type) and issubclass(method, nn.Module):
        return user_code.register(method)
    if not isinstance(method, str):
        raise InputError(
            f"method: expected a name such as 'statnn' or 'module:Class', or a subclass of nn.Module, "
            f"not {method!r:.60}."
        )
    return method
