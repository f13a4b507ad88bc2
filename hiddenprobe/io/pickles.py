"""Read a pickle as plain data.

This interprets the opcodes itself, and neither imports nor calls anything: what a pickle would have built is
returned as a description. So it also opens checkpoints that name classes which are not installed.
"""

import io
import pickletools
from dataclasses import dataclass, field
from typing import Any

MAX_OPCODES = 2_000_000
MAPPINGS = {"collections.OrderedDict", "collections.defaultdict", "builtins.dict", "__builtin__.dict"}

_LITERALS = {
    *("INT", "BININT", "BININT1", "BININT2", "LONG", "LONG1", "LONG4", "FLOAT", "BINFLOAT"),
    *("STRING", "BINSTRING", "SHORT_BINSTRING", "UNICODE", "BINUNICODE", "SHORT_BINUNICODE", "BINUNICODE8"),
    *("BINBYTES", "SHORT_BINBYTES", "BINBYTES8", "BYTEARRAY8"),
}
_CONSTANTS = {"NONE": None, "NEWTRUE": True, "NEWFALSE": False, "EMPTY_TUPLE": ()}


@dataclass(eq=False, repr=False, frozen=True)
class Name:
    """A class or function that the pickle refers to."""

    dotted: str


@dataclass(eq=False, repr=False)
class Call:
    """An object that the pickle would have made by calling `name`, and what it would then have put in it."""

    name: str
    arguments: Any
    state: Any = None
    items: dict[Any, Any] = field(default_factory=dict)
    elements: list[Any] = field(default_factory=list)


def _call(target: Any, arguments: Any) -> Any:
    name = target.dotted if isinstance(target, Name) else ""
    if name not in MAPPINGS:
        return Call(name, arguments)
    pairs = arguments[0] if arguments and isinstance(arguments[0], list) else ()
    return _fill({}, [each for key, value in pairs for each in (key, value)])


def _fill(target: Any, flat: list[Any]) -> Any:
    items = target.items if isinstance(target, Call) else target
    for key, value in zip(flat[::2], flat[1::2], strict=True):
        # Hashing a tuple nested deeply enough would overflow the C stack.
        items[key if isinstance(key, str | int | bytes | float | None) else Call("key", key)] = value
    return target


def load(stream: io.BytesIO, references: list[Any] | None = None) -> Any:
    """Read one pickle, leaving `stream` just after it. A malformed one raises ValueError.

    What it refers to outside itself, such as a tensor's storage, is also added to `references`.
    """
    stack: list[Any] = []
    below: list[list[Any]] = []
    memo: dict[Any, Any] = {}
    try:
        for count, (opcode, argument, _) in enumerate(pickletools.genops(stream)):
            name = opcode.name
            if count > MAX_OPCODES:
                raise ValueError(f"it has over {MAX_OPCODES:,} opcodes")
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
                below.append(stack)
                stack = []
            elif pickletools.markobject in opcode.stack_before:
                marked, stack = stack, below.pop()
                _take_marked(name, argument, marked, stack)
            else:
                _apply(name, argument, stack)
        return stack.pop()
    except (LookupError, TypeError, AttributeError, OverflowError) as error:
        raise ValueError(f"its opcodes do not fit together ({type(error).__name__})") from None


def _take_marked(name: str, argument: Any, marked: list[Any], stack: list[Any]) -> None:
    match name:
        case "TUPLE" | "FROZENSET":
            stack.append(tuple(marked))
        case "LIST":
            stack.append(marked)
        case "DICT":
            stack.append(_fill({}, marked))
        case "SETITEMS":
            _fill(stack[-1], marked)
        case "APPENDS" | "ADDITEMS":
            getattr(stack[-1], "elements", stack[-1]).extend(marked)
        case "INST":
            stack.append(Call(argument.replace(" ", "."), tuple(marked)))
        case "OBJ":
            stack.append(_call(marked[0], tuple(marked[1:])))


def _apply(name: str, argument: Any, stack: list[Any]) -> None:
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
            _take_marked(f"{name}S", None, pop(2 if name == "SETITEM" else 1), stack)
        case "BUILD":
            state = stack.pop()
            if isinstance(stack[-1], Call):
                stack[-1].state = state
        case "GLOBAL":
            stack.append(Name(argument.replace(" ", ".")))
        case "STACK_GLOBAL":
            stack.append(Name(".".join(pop(2))))
        case "POP":
            stack.pop()
        case "DUP":
            stack.append(stack[-1])
        case _ if name in _CONSTANTS:
            stack.append(_CONSTANTS[name])
        case _ if name not in ("PROTO", "FRAME", "STOP"):
            raise ValueError(f"it uses the opcode {name}")
