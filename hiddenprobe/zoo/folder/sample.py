"""What a folder zoo is like, from a quick look while planning."""

from contextlib import suppress
from statistics import mode

from hiddenprobe.zoo.files import Unreadable
from hiddenprobe.zoo.files.states import in_batches, read_state
from hiddenprobe.zoo.folder.assembly import assemble
from hiddenprobe.zoo.folder.listing import list_zoo
from hiddenprobe.zoo.folder.settings import FolderZoo
from hiddenprobe.zoo.traits import Traits

OPENED = 64  # checkpoints at most, spread over the folder


def sampled_traits(zoo: FolderZoo) -> Traits:
    entries, family = list_zoo(zoo).entries, zoo.architecture.family
    if family == "module":
        return Traits(family=family, uniform=len({str(each.blueprint.arguments) for each in entries}) == 1)
    found = []
    for entry in next(
        in_batches(entries[:: -(-len(entries) // OPENED)], lambda each: zoo.source / each.name, OPENED)
    ):
        with suppress(Unreadable):  # `ingest` reports it
            state = read_state(zoo.source / entry.name, int(zoo.max_member_mb * 2**20))
            found.append(assemble(state, entry.blueprint)[0])
    if not found:
        return Traits(family=family)
    usual = mode((each.input_shape, each.outputs) for each in found)  # `ingest` names any other
    return Traits.of([each for each in found if (each.input_shape, each.outputs) == usual])
