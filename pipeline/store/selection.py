"""Which artifacts a command's `--only`, `--from` and `--until` ask for."""

from dataclasses import dataclass

from hiddenprobe.core.errors import InputError, unknown
from pipeline.planning.nodes import STAGES, Node, with_upstream
from pipeline.planning.plan import Plan
from pipeline.store.index import ArtifactIndex


@dataclass(frozen=True)
class StageRange:
    only: str | None = None
    start: str | None = None
    until: str | None = None

    def __post_init__(self) -> None:
        for flag, name in (("--only", self.only), ("--from", self.start), ("--until", self.until)):
            if name is not None and name not in STAGES:
                raise InputError(f"{flag}: {unknown('stage', name, STAGES)}")
        if self.only and (self.start or self.until):
            raise InputError("--only cannot go with --from or --until.")
        if not self.stages:
            raise InputError(f"--from {self.start} comes after --until {self.until}.")

    @property
    def stages(self) -> list[str]:
        names = list(STAGES)
        first, last = self.only or self.start or names[0], self.only or self.until or names[-1]
        return names[names.index(first) : names.index(last) + 1]

    def pick(self, plan: Plan, index: ArtifactIndex) -> list[Node]:
        """Return the selected nodes. What they read from earlier stages must be done."""
        named = {self.only, self.start, self.until}
        asked = with_upstream(node for node in plan.optional if node.stage.name in named)
        wanted = [node for node in plan.nodes if node not in plan.optional or node in asked]
        nodes = [node for node in wanted if {node.stage.name, node.made_for} & set(self.stages)]
        if not nodes:
            present = ", ".join(dict.fromkeys(node.stage.name for node in plan.nodes))
            raise InputError(f"this experiment has no '{self.stages[-1]}' stage. Its stages are: {present}.")
        lacking = [node for node in with_upstream(nodes) if node not in nodes and index[node].state != "done"]
        if lacking:
            listed = ", ".join(f"{node.name} ({index[node].state})" for node in lacking[:6])
            if len(lacking) > 6:
                listed += ", ..."
            raise InputError(
                f"'{nodes[0].stage.name}' needs what is not done: {listed}. "
                f"Run with --until {self.stages[-1]} alone to make that too."
            )
        return nodes
