"""What is said of where a checkpoint came from: by its run's logs, its name, its config or its model card.

None of it makes two networks relatives. It only gives a direction to a kinship that was measured.
"""

import re
from collections import defaultdict
from collections.abc import Mapping, Sequence
from contextlib import suppress
from pathlib import Path
from typing import Any, NamedTuple

import yaml

from hiddenprobe.io.runs.logs import Logged, run_names
from hiddenprobe.networks import model_folders

MAX_CARD_BYTES = 2**16
COUNTER = r"(?i)(?<![a-z])({})[-_=. ]?(\d{{1,15}})(?!\d|\.\d)"
STEP = re.compile(COUNTER.format("step|iter|iteration"))
EPOCH = re.compile(COUNTER.format("epoch"))
NUMBER = re.compile(COUNTER.format("checkpoint|ckpt"))  # which may count runs, and not steps
SCORE = re.compile(r"(?i)(loss|acc|accuracy)[-_=]?-?\d+\.\d+")
IN_HUB_CACHE = re.compile(r"models--(.+?)--(.+?)/snapshots/")


class Statements(NamedTuple):
    """What a Hugging Face model says of itself."""

    aliases: Sequence[str] = ()  # its folder, and its names on the Hub
    bases: Sequence[str] = ()  # in the same forms
    adapter: str | None = None  # the settings that decide what an adapter's weights do


class Origin(NamedTuple):
    statements: Statements = Statements()
    run: str | None = None  # which includes those that were resumed from it
    own_run: str | None = None
    resumed_from: str | None = None
    step: int | None = None
    step_is_certain: bool = True
    metrics: Mapping[str, float] = {}
    hparams: Mapping[str, Any] = {}


def direction(child: Origin, parent: Origin) -> str | None:
    """Return a sentence that says why the child came after the parent, if anything says so."""
    if _names_as_base(child, parent) and not _names_as_base(parent, child):
        return "It names that network as its base."
    if child.resumed_from and child.resumed_from == parent.own_run and parent.step is not None:
        return "Its log says that it was resumed from that run."
    in_one_run = child.own_run and child.own_run == parent.own_run and child.step_is_certain
    if in_one_run and child.step is not None and parent.step is not None and child.step > parent.step:
        return f"It is step {child.step:,} of the run in which that is step {parent.step:,}."
    return None


def _names_as_base(child: Origin, parent: Origin) -> bool:
    return not set(child.statements.bases).isdisjoint(parent.statements.aliases)


def statements_in(folder: Path) -> Statements:
    transformer = model_folders.transformer_of(folder)
    adapter = model_folders.peek(transformer / model_folders.ADAPTER_CONFIG)
    config = model_folders.peek(transformer / model_folders.CONFIG)
    aliases = [str(folder.resolve())]
    if on_hub := IN_HUB_CACHE.search(folder.as_posix()):
        # The oldest models are also known without their organisation.
        aliases += [f"{on_hub[1]}/{on_hub[2]}", on_hub[2]]
    bases = []
    for name in (adapter.get("base_model_name_or_path"), config.get("_name_or_path"), *_card_bases(folder)):
        if isinstance(name, str) and name.isprintable() and 0 < len(name) < 250:
            here = model_folders.local_base(folder, name, [Path.cwd(), *folder.parents])
            bases += [name, str(here)] if here else [name]
    scaling = [
        adapter.get(key) for key in ("base_model_name_or_path", "lora_alpha", "use_rslora", "alpha_pattern")
    ]
    return Statements(
        aliases, [base for base in bases if base not in aliases], repr(scaling) if adapter else None
    )


def _card_bases(folder: Path) -> list[Any]:
    with suppress(OSError, ValueError, RecursionError, yaml.YAMLError):
        if (card := folder / model_folders.CARD).is_file():
            with card.open("rb") as file:
                header = next(yaml.safe_load_all(file.read(MAX_CARD_BYTES)), None)
            bases = header.get("base_model") if isinstance(header, dict) else None
            return bases if isinstance(bases, list) else [bases]
    return []


def origins_of(
    names: Sequence[str], statements: Sequence[Statements], logs: Sequence[Logged | None]
) -> list[Origin]:
    """Return each checkpoint's origin. Those without logs are one run if only a step parts their names."""
    runs_named, origins, by_pattern = run_names(logs), [], defaultdict(list)
    for index, (name, stated, logged) in enumerate(zip(names, statements, logs, strict=True)):
        origin = Origin(stated)
        if logged:
            runs = (
                runs_named.get(logged.run),
                runs_named.get(logged.own_run),
                runs_named.get(logged.resumed_from),
            )
            origin = Origin(stated, *runs, logged.step, True, logged.metrics, logged.hparams)
        if not origin.run and (counted := _counted(name)):
            pattern, step, is_certain = counted
            by_pattern[pattern].append((index, step, is_certain))
        origins.append(origin)
    for pattern, counts in by_pattern.items():
        for index, step, is_certain in counts if len(counts) > 1 else ():
            origins[index] = origins[index]._replace(
                run=pattern, own_run=pattern, step=step, step_is_certain=is_certain
            )
    return origins


def _counted(name: str) -> tuple[str, int, bool] | None:
    """Return a name without its step, that step, and whether the number surely counts steps."""
    folder, slash, last = name.rpartition("/")
    for counter in (STEP, EPOCH, NUMBER):
        if found := counter.search(last):
            pattern = SCORE.sub(r"\1*", last)
            for each in (STEP, EPOCH) if counter is not NUMBER else (NUMBER,):
                pattern = each.sub(lambda match: f"{match[0][: -len(match[2])]}*", pattern)
            return folder + slash + pattern, int(found[2]), counter is not NUMBER
    if of_folder := _counted(folder) if folder else None:
        return f"{of_folder[0]}/{last}", *of_folder[1:]
    return None
