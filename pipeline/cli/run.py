"""The `run` command."""

from functools import partial

from pipeline.checks import check_inputs
from pipeline.cli import views
from pipeline.cluster.executors import ExecutorChoice
from pipeline.config.experiment import Experiment
from pipeline.planning.nodes import Node
from pipeline.planning.plan import make_plan
from pipeline.runner import Runner
from pipeline.store.index import ArtifactIndex
from pipeline.store.selection import StageRange
from pipeline.terminal import Terminal


def run_experiment(
    experiment: Experiment,
    index: ArtifactIndex,
    stages: StageRange,
    executor: ExecutorChoice,
    force: bool,
    dry_run: bool,
) -> None:
    terminal, zoos = Terminal(), index.zoo_nodes()

    def plan() -> list[Node]:
        return stages.pick(make_plan(experiment, zoos), index)

    def still_holds(nodes: list[Node]) -> bool:
        # Only now are the groups and splits known, for each of a study's sets of labels.
        fits = [node for node in runner.pending(nodes) if node.labels and node.uses_pool]
        for warning in check_inputs(nodes, fits, index, dry_run):
            terminal.warn_once(warning)
        return {node.key for node in nodes} == {node.key for node in plan()}

    nodes = plan()
    while True:
        runner = Runner(experiment, index, terminal, executor, force)
        pending = runner.pending(nodes)
        for warning in check_inputs(nodes, pending, index, dry_run):
            terminal.warn_once(warning)
        if pending:
            views.show_plan(terminal, index, nodes, pending)
        else:
            terminal.log("Nothing to do: everything is up to date.")
        if dry_run:
            return
        if runner.run(nodes, partial(still_holds, nodes)):
            views.show_results(terminal, index, nodes, runner.tracker)
            return
        terminal.log(
            "The checkpoints differ from the sample that the plan was made from, so it is made again."
        )
        nodes = [node for node in plan() if node.stage.name not in ("fetch", "ingest")]
