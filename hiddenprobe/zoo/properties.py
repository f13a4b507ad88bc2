"""What decides whether a method can read a zoo. Planning knows it roughly, and `pad` exactly."""

from collections.abc import Collection, Sequence
from typing import Self

from hiddenprobe.core.settings import Settings
from hiddenprobe.networks.architecture import Architecture, Shape
from hiddenprobe.networks.registry import get_family

# Activations under which a neuron can be rescaled, or change its sign, and the network stay the same.
SCALE, SIGN = {"relu", "leaky_relu"}, {"tanh", "sine"}
# Curves and volumes of wider networks are not redrawn by default: it would be slow, and take more probes.
MAX_REDRAWN_WIDTH = 64
MAX_COORDINATES = 8  # a longer vector is more like an image than like a point


class ZooProperties(Settings):
    """What all of a zoo's networks have in common, from which a method tells if it can read them."""

    family: str
    uniform: bool = True  # whether every network has the same tensor shapes
    depth: int = 2  # the fewest hidden layers
    activations: tuple[tuple[str, ...], ...] = ()  # each distinct set that a network has
    planar: bool = True  # false once it is known that the input is not a point in the plane
    inputs: int | None = None  # the numbers in an input that is known to be a vector
    width: int | None = None  # of the widest layer, for such inputs

    @property
    def inr(self) -> bool:
        """Whether the networks are implicit neural representations, which map coordinates to a colour."""
        return "inr" in self.kinds

    @property
    def kinds(self) -> list[str]:
        """The keys of a method's defaults that apply to this zoo: its family, then any narrower kind."""
        axes = self.inputs if (self.width or 0) <= MAX_REDRAWN_WIDTH else None
        narrower = get_family(self.family).zoo_kinds(self.uniform, 2 if self.planar else axes)
        takes_points = 0 < (self.inputs or 0) <= MAX_COORDINATES
        return [self.family, *(["points"] if takes_points else []), *narrower]

    @classmethod
    def of(cls, architectures: Collection[Architecture]) -> Self:
        first = next(iter(architectures))
        activations = {tuple(sorted(architecture.activations)) for architecture in architectures}
        route, *_ = get_family(first.family).probe_routes(first, 1).values()
        inputs = route.shape[1] if route.kind == "inputs" and len(route.shape) == 2 else None
        widest = max((width for architecture in architectures for width in architecture.widths), default=0)
        return cls(
            inputs=inputs,
            width=widest if inputs else None,
            family=first.family,
            uniform=all(architecture.tensors() == first.tensors() for architecture in architectures),
            planar=first.input_shape == (2,),
            depth=min(len(architecture.widths) for architecture in architectures),
            activations=tuple(sorted(filter(None, activations))),
        )


def tensor_positions(architecture: Architecture, count: int) -> Sequence[int]:
    """Return where the architecture's tensors lie among the `count` of the zoo's deepest network."""
    positions = get_family(architecture.family).tensor_positions(architecture, count)
    return range(len(architecture.tensors())) if positions is None else positions


def envelope(largest: Architecture, architectures: Collection[Architecture]) -> tuple[Shape, ...]:
    """Return the smallest shapes that hold every network's tensors, where their family can match them."""
    family, shapes = get_family(largest.family), list(largest.tensors().values())
    for architecture in architectures:
        if positions := family.tensor_positions(architecture, len(shapes)):
            for position, shape in zip(positions, architecture.tensors().values(), strict=True):
                shapes[position] = tuple(map(max, shapes[position], shape))
    return tuple(shapes)
