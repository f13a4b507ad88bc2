"""Checks that are made before any work starts, because they would otherwise fail in the middle of it."""

from collections.abc import Sequence

from hiddenprobe.errors import InputError
from hiddenprobe.storage import Location

TIMEOUT_SECONDS = 120


def check_nodes_see(mark: Location, root: Location, files: Sequence[Location]) -> None:
    """Every node that takes work must see `mark`, just written under the root, and the user's `files`."""
    import ray
    from ray.util.scheduling_strategies import NodeAffinitySchedulingStrategy

    here = ray.get_runtime_context().get_node_id()
    nodes = [
        each
        for each in ray.nodes()
        if each["Alive"] and each["Resources"].get("CPU") and each["NodeID"] != here
    ]
    if not nodes:
        return
    mark.write(b"")
    wanted = {f"the root {root}": mark} | {str(file): file for file in files}
    look = ray.remote(num_cpus=0, max_retries=0)(_first_unseen)
    answers = [
        look.options(scheduling_strategy=NodeAffinitySchedulingStrategy(node["NodeID"], soft=False)).remote(
            wanted
        )
        for node in nodes
    ]
    ray.wait(answers, num_returns=len(answers), timeout=TIMEOUT_SECONDS)
    faults = []
    for node, answer in zip(nodes, answers, strict=True):
        try:
            unseen = ray.get(answer, timeout=1)
            fault = unseen and f"cannot see {unseen}"
        except ray.exceptions.RayError as error:
            fault = f"could not be asked ({str(error).strip().splitlines()[-1][:200]})"
        if fault:
            name = f"{node['NodeManagerHostname']} ({node['NodeManagerAddress']}, id {node['NodeID'][:8]})"
            faults.append(f"the node {name} {fault}.")
    if faults:
        raise InputError(
            "\n".join([*faults[:5], "Every node needs the same shared folder, or access to the same bucket."])
        )


def _first_unseen(wanted: dict[str, Location]) -> str | None:
    for name, file in wanted.items():
        try:
            if not file.exists():
                return name
        except OSError as error:
            return f"{name} ({str(error)[:200]})"
    return None
