"""The types of the recovery functions' arguments, which are checked at each call."""

import inspect
from collections.abc import Callable
from functools import wraps
from typing import Annotated, Any, ParamSpec, TypeVar

from pydantic import Field, ValidationError, validate_call

from hiddenprobe.core.errors import InputError

Arguments = ParamSpec("Arguments")
Result = TypeVar("Result")

Array = Any  # a tensor, an array or nested lists, which `solving.as_matrix` checks
PositiveCount = Annotated[int, Field(ge=1, le=2**20)]
Seed = Annotated[int, Field(ge=-(2**63), lt=2**64)]


def checked(function: Callable[Arguments, Result]) -> Callable[Arguments, Result]:
    """Decorate a function to raise InputError, naming the argument, if one is not of its declared type."""
    validated = validate_call(function)
    signature = inspect.signature(function)

    @wraps(function)
    def call(*arguments: Arguments.args, **options: Arguments.kwargs) -> Result:
        by_name = signature.bind(*arguments, **options).arguments
        try:
            return validated(**by_name)  # type: ignore[call-arg]
        except ValidationError as error:
            mistake = error.errors()[0]
            raise InputError(
                f"{mistake['loc'][0]}: {mistake['msg']} (got {mistake['input']!r:.60})."
            ) from None

    return call
