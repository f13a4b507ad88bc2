"""Read a pickle as plain data.

This interprets the opcodes itself, and neither imports nor calls anything: what a pickle would have built is
returned as a description. So it also opens checkpoints that name classes which are not installed.
"""

import io
import pickletools
from dataclasses import dataclass, field
from typing import Any

from hiddenprobe.core.errors import TooLarge

MAX_OPCODES = 2_000_000
MAPPINGS = {"collections.OrderedDict", "collections.defaultdict", "builtins.dict", "__builtin__.dict"}

_LITERALS = {
    *("INT", "BININT", "BININT1", "BININT2", "LONG", "LONG1", "LONG4", "FLOAT", "BINFLOAT"),
    *("STRING", "BINSTRING", "SHORT_BINSTRING", "UNICODE", "BINUNICODE", "SHORT_BINUNICODE", "BINUNICODE8"),
    *("BINBYTES", "SHORT_BINBYTES", "BINBYTES8", "BYTEARRAY8"),
}
_CONSTANTS = {"NONE": None, "NEWTRUE": True, "NEWFALSE": False, "EMPTY_TUPLE": ()}


@dataclass(eq=False, repr=False, frozen=True)
class GlobalName:
    """A class or function that the pickle refers to."""

    dotted: str


@dataclass(eq=False, repr=False)
class Call:
    """An object that the pickle would have built by calling `name`, and the state it would have set."""

    name: str
    arguments: Any
    state: Any = None
    items: dict[Any, Any] = field(default_factory=dict)
    elements: list[Any] = field(default_factory=list)


def _call(target: Any, arguments: Any) -> Any:
    """Describe a call. A mapping becomes a plain dict instead."""
    name = target.dotted if isinstance(target, GlobalName) else ""
    if name not in MAPPINGS:
        return Call(name, arguments)
    pairs = arguments[0] if arguments and isinstance(arguments[0], list) else ()
    return _set_items({}, [item for key, value in pairs for item in (key, value)])


def _set_items(target: Any, keys_and_values: list[Any]) -> Any:
    items = target.items if isinstance(target, Call) else target
    for key, value in zip(keys_and_values[::2], keys_and_values[1::2], strict=True):
        # Hashing a tuple nested deeply enough would overflow the C stack.
        items[key if isinstance(key, str | int | bytes | float | None) else Call("key", key)] = value
    return target


def load(stream: io.BytesIO, references: list[Any] | None = None) -> Any:
    """Read one pickle, leaving `stream` just after it. A malformed one raises ValueError.

    Each persistent id, such as that of a tensor's storage, is also appended to `references`.
    """
    stack: list[Any] = []
    outer_stacks: list[list[Any]] = []
    memo: dict[Any, Any] = {}
    try:
        for count, (opcode, argument, _) in enumerate(pickletools.genops(stream)):
            name = opcode.name
            if count > MAX_OPCODES:
                raise TooLarge(f"its pickle has over {MAX_OPCODES:,} opcodes")
            if name in ("BINPUT", "LONG_BINPUT", "PUT", "MEMOIZE"):
                memo[len(memo) if argument is None else argument] = stack[-1]
            elif name in ("BINGET", "LONG_BINGET", "GET"):
                stack.append(memo[argument])
            elif name in _LITERALS:
                stack.append(argument)
            elif name == "BINPERSID":
                if references is not None:
                    references.append(stack[-1])
                stack.append(Call("persistent", stack.pop()))
            elif name == "MARK":
                outer_stacks.append(stack)
                stack = []
            elif pickletools.markobject in opcode.stack_before:
                marked, stack = stack, outer_stacks.pop()
                _apply_marked(name, argument, marked, stack)
            else:
                _apply(name, argument, stack)
        return stack.pop()
    except (LookupError, TypeError, AttributeError, OverflowError) as error:
        raise ValueError(f"its opcodes do not fit together ({type(error).__name__})") from None


def _apply_marked(name: str, argument: Any, marked: list[Any], stack: list[Any]) -> None:
    """Run an opcode that takes the items `marked`, which lay above the last MARK."""
    match name:
        case "TUPLE" | "FROZENSET":
            stack.append(tuple(marked))
        case "LIST":
            stack.append(marked)
        case "DICT":
            stack.append(_set_items({}, marked))
        case "SETITEMS":
            _set_items(stack[-1], marked)
        case "APPENDS" | "ADDITEMS":
            getattr(stack[-1], "elements", stack[-1]).extend(marked)
        case "INST":
            stack.append(Call(argument.replace(" ", "."), tuple(marked)))
        case "OBJ":
            stack.append(_call(marked[0], tuple(marked[1:])))


def _apply(name: str, argument: Any, stack: list[Any]) -> None:
    """Run an opcode that takes a fixed number of items."""

    def pop(count: int) -> list[Any]:
        return [stack.pop() for _ in range(count)][::-1]

    match name:
        case "TUPLE1" | "TUPLE2" | "TUPLE3":
            stack.append(tuple(pop(int(name[-1]))))
        case "REDUCE" | "NEWOBJ" | "NEWOBJ_EX":
            stack.append(_call(*pop(3 if name == "NEWOBJ_EX" else 2)[:2]))
        case "EMPTY_DICT":
            stack.append({})
        case "EMPTY_LIST" | "EMPTY_SET":
            stack.append([])
        case "SETITEM" | "APPEND":
            _apply_marked(f"{name}S", None, pop(2 if name == "SETITEM" else 1), stack)
        case "BUILD":
            state = stack.pop()
            if isinstance(stack[-1], Call):
                stack[-1].state = state
        case "GLOBAL":
            stack.append(GlobalName(argument.replace(" ", ".")))
        case "STACK_GLOBAL":
            stack.append(GlobalName(".".join(pop(2))))
        case "POP":
            stack.pop()
        case "DUP":
            stack.append(stack[-1])
        case _ if name in _CONSTANTS:
            stack.append(_CONSTANTS[name])
        case _ if name not in ("PROTO", "FRAME", "STOP"):
            raise ValueError(f"it uses the opcode {name}")
