"""Models of the `transformers` library and PEFT adapters, which run from their own folders."""

from __future__ import annotations

import os
from collections.abc import Callable, Collection, Iterator, Sequence
from importlib.util import find_spec
from pathlib import Path
from typing import TYPE_CHECKING, NoReturn, cast

import numpy as np

from hiddenprobe.core import migrations
from hiddenprobe.core.errors import InputError, Unreadable, listed
from hiddenprobe.networks import model_folders
from hiddenprobe.networks.architecture import Architecture
from hiddenprobe.networks.capture import Capture
from hiddenprobe.networks.families.huggingface import probes
from hiddenprobe.networks.families.huggingface.architecture import ADAPTERS_AT_ONCE, SOFT_PROMPT_TOKENS
from hiddenprobe.networks.families.huggingface.architecture import HuggingFaceArchitecture as Model
from hiddenprobe.networks.families.huggingface.config import HuggingFaceConfig
from hiddenprobe.networks.family import IMAGE_SHARE, Bank, Family, OpenedFolder, ProbeRoute, Routes
from hiddenprobe.networks.family import Path as Implementation
from hiddenprobe.networks.references import Reference, digest_of
from hiddenprobe.networks.state_dicts import StateDict

if TYPE_CHECKING:
    import torch
    from torch import Tensor

    from hiddenprobe.networks.batch import NetworkBatch
    from hiddenprobe.networks.reference_batch import ReferenceBatch

REFIT = "Put it back, or fit again."


class HuggingFaceFamily(Family[Model, HuggingFaceConfig]):
    """Each checkpoint is a folder that `transformers` opens. Code in it, or named by it, is never run."""

    name = "huggingface"
    architecture_class = Model
    config_class = HuggingFaceConfig
    folder_noun = "folder with a config.json"
    has_lazy_weights = True
    requirements = ("transformers", "peft", "pillow", "sentence-transformers", "sentencepiece")
    version = 2

    def checkpoints_among(self, weight_files: list[Path], other_files: list[Path]) -> list[Path]:
        return model_folders.among({file.parent for file in (*weight_files, *other_files)})

    def checkpoint_at(self, path: Path) -> Path | None:
        folder = path.parent if os.path.isfile(path) else path
        return folder if model_folders.is_model_folder(folder) else None

    def further_files(self, checkpoint: Path, config: HuggingFaceConfig) -> list[Path]:
        files = []
        for folder in model_folders.folders_read_with(checkpoint, config.base, config.tokenizer):
            files += [*model_folders.model_files(folder), *model_folders.preprocessor_files(folder)]
        return files

    def can_download(self, name: str) -> bool:
        return bool(model_folders.HUB_NAME.fullmatch(name))

    def check_installed(self) -> None:
        if absent := [
            library for library in ("transformers", "peft", "sentence_transformers") if not find_spec(library)
        ]:
            raise InputError(
                f"the family huggingface needs {' and '.join(absent)}, from the extra "
                "hiddenprobe[huggingface]. In a clone, run: pip install '.[huggingface]'"
            )

    def load(self, state_dict: StateDict, config: HuggingFaceConfig) -> NoReturn:
        raise Unreadable(
            "wrong settings", "the family huggingface reads folders. Give one that `save_pretrained` wrote"
        )

    def open_folder(self, name: str, config: HuggingFaceConfig) -> OpenedFolder:
        self.check_installed()
        from hiddenprobe.networks.families.huggingface.describe import describe

        return describe(name, config)

    def read_tensors(
        self, architecture: Model, reference: Reference, device: torch.device
    ) -> Sequence[Tensor]:
        from hiddenprobe.networks.families.huggingface.weights import read_tensors

        return read_tensors(architecture, reference, device)

    def own_tensors(self, architecture: Model, reference: Reference) -> Iterator[tuple[int, Tensor]]:
        from hiddenprobe.networks.families.huggingface import adapters, hub

        if architecture.adapter == "other":  # merging is slow, and a learned prompt cannot be merged
            tensors = adapters.read_adapter_tensors(hub.folder_of(reference))
            return enumerate(tensors[name] for name in sorted(tensors))
        changes = architecture.model_copy(update={"subtracts_base": bool(architecture.base)})
        return super().own_tensors(changes, reference)

    def config_of(self, architecture: Model) -> HuggingFaceConfig:
        return HuggingFaceConfig(family=self.name)

    def forward_batch(
        self, networks: NetworkBatch, routes: Routes, capture: Capture, path: Implementation
    ) -> tuple[Tensor, Tensor]:
        self.check_installed()
        from hiddenprobe.networks.families.huggingface.forward import run

        return run(cast("ReferenceBatch", networks), routes, capture)

    def forward_blank(self, architecture: Model, routes: Routes, capture: Capture) -> tuple[Tensor, Tensor]:
        import torch

        if capture.reduce != "moments":
            raise InputError(
                f"the family huggingface keeps a block's mean, not the reduction '{capture.reduce}'."
            )
        (count,) = map(len, routes.values())
        return torch.zeros(1, count, architecture.outputs), torch.zeros(1, 1, count, 1)

    def run_together(self, architecture: Model) -> int:
        return ADAPTERS_AT_ONCE if architecture.adapter else 1

    def probe_routes(
        self, architecture: Model, count: int, image_share: float = IMAGE_SHARE, image_size: int | None = None
    ) -> dict[str, ProbeRoute]:
        if architecture.modality == "images":
            return super().probe_routes(architecture, count)
        if architecture.modality == "sounds":  # a feature extractor passes no gradient
            return {"sounds": ProbeRoute((count, *architecture.input_shape), "states", is_learnable=False)}
        if not architecture.takes_soft_prompts:
            return {"token_ids": ProbeRoute((count, SOFT_PROMPT_TOKENS), "integers")}
        shape = (count, SOFT_PROMPT_TOKENS, architecture.embedding_width)
        return {"embeddings": ProbeRoute(shape, "states", scale=architecture.embedding_scale)}

    def default_bank(
        self, architecture: Model, count: int, rng: np.random.Generator, input_range: tuple[float, float]
    ) -> Bank | None:
        return None if architecture.modality == "images" else probes.default_bank(architecture, count, rng)

    def array_bank(self, architecture: Model, array: np.ndarray) -> Bank:
        if architecture.modality == "images":
            return super().array_bank(architecture, array)
        return (probes.token_bank if architecture.vocabulary else probes.sound_bank)(architecture, array)

    def check_probes(self, architecture: Model, reference: Reference | None, bank: Bank) -> list[str]:
        from hiddenprobe.networks.families.huggingface.forward import check_probes

        return check_probes(architecture, reference, bank) if reference else []

    def text_bank(self, architecture: Model, texts: Sequence[str] | None) -> Bank:
        return probes.text_bank(architecture, texts)

    def image_bank(self, architecture: Model, files: Sequence[Path]) -> Bank:
        from hiddenprobe.networks.families.huggingface.preprocessors import image_bank

        return image_bank(architecture, files)

    def as_learnable(self, networks: NetworkBatch, bank: Bank) -> Bank:
        from hiddenprobe.networks.families.huggingface.forward import as_soft_prompts

        is_discrete = bank.keys() & {"text", "token_ids"}
        return as_soft_prompts(cast("ReferenceBatch", networks), bank) if is_discrete else bank

    def representative(self, largest: Model, architectures: Collection[Model]) -> Model:
        """Refuse differences from several bases, and keep only what holds for every network."""
        if len({architecture.subtracted_base for architecture in architectures}) > 1:
            bases = sorted({_base_name(architecture) for architecture in architectures})
            raise InputError(
                f"the checkpoints have different bases ({listed(bases)}), so their differences from them "
                "cannot be compared. Give them one 'base', or set 'subtract_base: false'."
            )
        changed = [set(architecture.changed_tensors) for architecture in architectures]
        processors = {architecture.image_processor for architecture in architectures}
        shared = {architecture.shared_preprocessor for architecture in architectures} - {None}
        common = {
            "shared_preprocessor": shared.pop() if len(shared) == 1 else None,
            "changed": tuple(sorted(set.intersection(*changed) or set.union(*changed))),
            "has_tokenizer": all(architecture.has_tokenizer for architecture in architectures),
            "knows_prompts": all(architecture.knows_prompts for architecture in architectures),
            "takes_soft_prompts": all(architecture.takes_soft_prompts for architecture in architectures),
            "vocabulary": min(architecture.vocabulary for architecture in architectures),
            "image_processor": processors.pop() if len(processors) == 1 else None,
        }
        return largest.model_copy(update=common)

    def with_folders(
        self, architecture: Model, config: HuggingFaceConfig, rename: Callable[[str], str]
    ) -> tuple[Model, HuggingFaceConfig]:
        base = architecture.base and architecture.base.model_copy(
            update={"path": rename(architecture.base.path)}
        )
        names = {key: rename(name) for key in ("base", "tokenizer") if (name := getattr(config, key))}
        return architecture.model_copy(update={"base": base}), config.model_copy(update=names)

    def without_base(self, config: HuggingFaceConfig) -> HuggingFaceConfig:
        return config.model_copy(update={"subtract_base": False})

    def check_compatible(self, architecture: Architecture, trained_on: Model, name: str) -> None:
        if isinstance(architecture, Model):
            architecture = self.as_configured(architecture, self.config_of(architecture), trained_on, name)
        super().check_compatible(architecture, trained_on, name)
        assert isinstance(architecture, Model)
        base, trained_base = _base_name(architecture), _base_name(trained_on)
        if _base_digest(architecture, trained_on.rules) != trained_on.subtracted_base:
            if base == trained_base:
                raise InputError(
                    f"{name}: its base {base} has changed since the predictor was trained. {REFIT}"
                )
            raise InputError(
                f"{name} has the base {base}, but the predictor was trained on differences from "
                f"{trained_base}. If that is its base, give the setting 'base'."
            )
        if len({architecture.shared_preprocessor, trained_on.shared_preprocessor} - {None}) > 1:
            raise InputError(
                f"{name}: the tokenizer or processor of its base, or of the setting 'tokenizer', has changed "
                f"since the predictor was trained. {REFIT}"
            )

    def as_configured(
        self, architecture: Model, config: HuggingFaceConfig, trained_on: Model, name: str
    ) -> Model:
        """A predictor of the first rules goes on observing a sentence model without its modules."""
        changes: dict[str, object] = {"rules": trained_on.rules}
        if trained_on.rules == 1 and architecture.head == "sentence":
            changes |= {"head": "none", "outputs": architecture.block_widths[-1]}
        return architecture.model_copy(update=changes)


def _base_digest(architecture: Model, rules: int) -> str | None:
    """Return the digest of the base that is subtracted, as a predictor of those rules knows it."""
    if rules > 1 or not architecture.base or not architecture.subtracts_base:
        return architecture.subtracted_base
    from hiddenprobe.networks.families.huggingface.hub import folder_of

    return digest_of(migrations.first_model_files(folder_of(architecture.base)))


def _base_name(architecture: Model) -> str:
    return architecture.base.path if architecture.base and architecture.subtracts_base else "none"


FAMILY = HuggingFaceFamily()
