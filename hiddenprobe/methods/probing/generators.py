"""Choose the module that makes a joint method's probes."""

import math

import torch
from torch import nn

from hiddenprobe.core.errors import InputError
from hiddenprobe.methods.settings import ProbingSettings
from hiddenprobe.networks.architecture import Architecture
from hiddenprobe.networks.family import Bank, ProbeRoute
from hiddenprobe.networks.registry import get_family
from hiddenprobe.probes.fixed import InputRange, grid_bank, grid_side, random_bank
from hiddenprobe.probes.learned import (
    DirectProbes,
    FixedProbes,
    ImageGenerator,
    LearnedProbes,
    PointGenerator,
    PyramidProbes,
    TokenGenerator,
)


def learned_probes(
    settings: ProbingSettings, architecture: Architecture, input_range: InputRange = None
) -> FixedProbes | LearnedProbes:
    """Return a module whose call returns the probes, by route."""
    if settings.on_grid:  # the largest that the count allows
        axes = math.prod(architecture.input_shape)
        return FixedProbes(grid_bank(architecture, grid_side(settings.probes, axes) ** axes, input_range))
    if input_range:  # a method's own default may be unbounded
        settings = settings.model_copy(update={"bounded": True})
    routes = get_family(architecture.family).probe_routes(
        architecture, settings.probes, settings.image_share, settings.probe_size
    )
    if not can_learn_probes(architecture):
        seed = settings.probe_seed or 0
        return FixedProbes(random_bank(architecture, settings.probes, seed, input_range, smooth=True))
    if settings.generator == "fixed":
        seed = int(torch.randint(2**31, ())) if settings.probe_seed is None else settings.probe_seed
        return FixedProbes(random_bank(architecture, settings.probes, seed, input_range, smooth=True))
    scales = {name: route.scale for name, route in routes.items() if route.scale != 1}
    with torch.random.fork_rng([], enabled=settings.probe_seed is not None):
        if settings.probe_seed is not None:
            torch.default_generator.manual_seed(settings.probe_seed)
        generators = {name: _generator(settings, route) for name, route in routes.items()}
        return LearnedProbes(generators, input_range, scales)


def can_learn_probes(architecture: Architecture) -> bool:
    routes = get_family(architecture.family).probe_routes(architecture, 1).values()
    return all(route.is_learnable and route.kind != "integers" for route in routes)


def _generator(settings: ProbingSettings, route: ProbeRoute) -> nn.Module:
    shape = route.shape
    if settings.generator == "free":
        return DirectProbes(shape, bounded=False)
    if settings.generator == "pyramid" and len(shape) == 4:
        return PyramidProbes(shape)
    if settings.generator != "generated":
        return DirectProbes(shape, route.kind == "inputs" and (len(shape) > 2 or settings.bounded))
    if route.kind == "states" or route.patch:
        return TokenGenerator(shape, route.patch)
    return ImageGenerator(shape) if len(shape) == 4 else PointGenerator(shape, settings.bounded)


def settings_to_start_from(bank: Bank, architecture: Architecture) -> dict[str, object]:
    """Return the settings under which a joint method's probes have the bank's shape, and can equal it."""
    ((name, probes),) = bank.items()
    count, image_share = len(probes), float(name == "input")
    is_resized = probes.ndim == 4 and probes.shape[1:] != architecture.input_shape
    image_size = probes.shape[-1] if is_resized else None
    routes = get_family(architecture.family).probe_routes(architecture, count, image_share, image_size)
    if {name: route.shape for name, route in routes.items()} != {name: probes.shape}:
        expected = " or ".join(str(route.shape) for route in routes.values())
        raise InputError(f"probes: a joint method learns probes of shape {expected}, and not {probes.shape}.")
    return {"probes": count, "generator": "free", "image_share": image_share, "probe_size": image_size}
