"""Checks that are made before any work starts, because they would otherwise fail in the middle of it."""

from collections.abc import Sequence

from hiddenprobe.core.errors import InputError, RunError
from hiddenprobe.core.storage import Location
from stages.workers import devices, shared_root
from stages.workers.resources import Request

TIMEOUT_SECONDS = 120


def check_nodes_see(scratch: Location, root: Location, files: Sequence[Location]) -> None:
    """Raise InputError unless every node that takes work sees the root's `scratch` and the `files`."""
    import ray
    from ray.util.scheduling_strategies import NodeAffinitySchedulingStrategy

    here = ray.get_runtime_context().get_node_id()
    nodes = [
        node
        for node in ray.nodes()
        if node["Alive"] and node["Resources"].get("CPU") and node["NodeID"] != here
    ]
    if not nodes:
        return
    wanted = {f"the root {root}": shared_root.write_mark(scratch)} | {str(file): file for file in files}
    first_unseen = ray.remote(num_cpus=0, max_retries=0)(shared_root.first_unseen)
    answers = [
        first_unseen.options(
            scheduling_strategy=NodeAffinitySchedulingStrategy(node["NodeID"], soft=False)
        ).remote(wanted)
        for node in nodes
    ]
    ray.wait(answers, num_returns=len(answers), timeout=TIMEOUT_SECONDS)
    problems = []
    for node, answer in zip(nodes, answers, strict=True):
        try:
            unseen = ray.get(answer, timeout=1)
            problem = unseen and f"cannot see {unseen}"
        except ray.exceptions.RayError as error:
            problem = f"could not be asked ({str(error).strip().splitlines()[-1][:200]})"
        if problem:
            name = f"{node['NodeManagerHostname']} ({node['NodeManagerAddress']}, id {node['NodeID'][:8]})"
            problems.append(f"the node {name} {problem}.")
    if problems:
        raise InputError("\n".join([*problems[:5], shared_root.ADVICE]))


def check_gpu_works(request: Request) -> None:
    """If a GPU is free now, make sure that PyTorch can use it. Otherwise its first worker will."""
    import ray

    if not request.gpus or request.cpu_fallback or ray.available_resources().get("GPU", 0) < request.gpus:
        return
    answer = ray.remote(num_cpus=0, num_gpus=request.gpus, max_calls=1)(devices.gpu_fault).remote()
    try:
        problem = ray.get(answer, timeout=TIMEOUT_SECONDS)
    except ray.exceptions.RayError:
        ray.cancel(answer)
        return
    if problem:
        raise RunError(problem)
