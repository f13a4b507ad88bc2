"""What the user must be told of how networks were found and read."""

from collections.abc import Iterable
from dataclasses import dataclass, field

from hiddenprobe.core.errors import InputError, warnings_about

MAX_NAMED = 20  # networks that an error lists


@dataclass
class ReadingLog:
    """Warnings and refusals, as plain data that workers can pass on.

    Attributes:
        strict: Whether a refusal is raised at once. Otherwise the other networks go on.
        names_by_clause: The networks or files that each warning is about.
        refusals: A message for each network that could not be used.
    """

    strict: bool = False
    names_by_clause: dict[str, list[str]] = field(default_factory=dict)
    refusals: list[str] = field(default_factory=list)

    def warn(self, clause: str, names: Iterable[str]) -> None:
        self.names_by_clause.setdefault(clause, []).extend(names)

    def refuse(self, message: str) -> None:
        if self.strict:
            raise InputError(message)
        self.refusals.append(message)

    def extend(self, other: "ReadingLog") -> None:
        for clause, names in other.names_by_clause.items():
            self.warn(clause, names)
        for message in other.refusals:
            self.refuse(message)

    def warnings(self) -> list[str]:
        return warnings_about(self.names_by_clause)

    def raise_refusals(self, participle: str) -> None:
        """End a command that has done what it could. The refused networks "could not be `participle`"."""
        if not self.refusals:
            return
        lines = [f"{len(self.refusals):,} could not be {participle}:", *self.refusals[:MAX_NAMED]]
        if len(self.refusals) > MAX_NAMED:
            lines.append(f"... and {len(self.refusals) - MAX_NAMED:,} more.")
        raise InputError("\n".join(lines))
