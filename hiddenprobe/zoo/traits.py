"""What decides whether a method can read a zoo. Planning knows it roughly, and `pad` exactly."""

from collections.abc import Collection, Sequence
from typing import Self

from hiddenprobe.networks.architectures import Architecture, Cnn, Mlp, Shape
from hiddenprobe.settings import Settings

# Activations under which a neuron can be rescaled, or change its sign, and the network stay the same.
SCALE, SIGN = {"relu", "leaky_relu"}, {"tanh", "sine"}


class Traits(Settings):
    family: str
    uniform: bool = True  # whether every network has the same tensor shapes
    depth: int = 2  # the fewest hidden layers
    activations: tuple[tuple[str, ...], ...] = ()  # each set that one network has
    planar: bool = True  # false once it is known that the input is not a point in the plane

    @property
    def inr(self) -> bool:
        """Whether its networks draw pictures."""
        return self.family == "mlp" and self.planar

    @property
    def kinds(self) -> list[str]:
        """The kinds of zoo that it is one of, for a method's defaults: its family, then any narrower one."""
        narrower = {"inr": self.inr, "mixed": self.family == "cnn" and not self.uniform}
        return [self.family, *filter(narrower.get, narrower)]

    @classmethod
    def of(cls, architectures: Collection[Architecture]) -> Self:
        first = next(iter(architectures))
        sets = {
            tuple(sorted({layer.activation for layer in getattr(each, "layers", ())}))
            for each in architectures
        }
        return cls(
            family=first.family,
            uniform=all(each.tensors() == first.tensors() for each in architectures),
            planar=first.input_shape == (2,),
            depth=min(len(each.widths) for each in architectures),
            activations=tuple(sorted(filter(None, sets))),
        )


def places(architecture: Architecture, count: int) -> Sequence[int]:
    """Where its tensors lie among a zoo's `count`: hidden layers from the start, a dense head last."""
    own = len(architecture.tensors())
    return [*range(own - 2), count - 2, count - 1] if isinstance(architecture, Mlp | Cnn) else range(own)


def envelope(largest: Architecture, architectures: Collection[Architecture]) -> tuple[Shape, ...]:
    """The smallest shapes that hold every network's tensors. Only plain layers can be matched up."""
    shapes = list(largest.tensors().values())
    for each in architectures if isinstance(largest, Mlp | Cnn) else ():
        for place, shape in zip(places(each, len(shapes)), each.tensors().values(), strict=True):
            shapes[place] = tuple(map(max, shapes[place], shape))
    return tuple(shapes)
