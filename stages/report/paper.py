"""The paper's scores, which the report quotes only when the zoo is the complete published one."""

from collections.abc import Mapping
from functools import cache
from importlib.resources import files

import yaml

from stages.jobs.files import Artifact
from stages.jobs.summaries import ZooSummary
from stages.report.config import Case, ReportConfig


@cache
def _printed() -> dict[str, dict[str, str]]:
    return yaml.safe_load((files(__package__) / "paper_scores.yaml").read_text("utf-8"))


def _name(case: Case) -> str:
    return case.zoo if case.threshold is None else f"{case.zoo} at {case.threshold:g}"


def scores(case: Case, inputs: Mapping[str, Artifact]) -> dict[str, str]:
    """Return the paper's scores by method, or none if they do not apply to this zoo."""
    return _printed().get(_name(case), {}) if ZooSummary.of(inputs[case.source]).complete else {}


def table(config: ReportConfig, inputs: Mapping[str, Artifact]) -> list[list[str]]:
    columns = {_name(case): printed for case in config.cases if (printed := scores(case, inputs))}
    methods = dict.fromkeys(method for column in columns.values() for method in column)
    rows = [[method, *(column.get(method, "") for column in columns.values())] for method in methods]
    return [["method", *columns], *rows] if rows else []
