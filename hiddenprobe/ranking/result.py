"""`Ranking`, as Python's callers get it."""

from hiddenprobe.ranking.ranked import RankedNetworks


class Ranking(RankedNetworks):
    """Networks in order of their estimated quality.

    Attributes:
        order: (n,) indices, the best first. A network that diverged is last.
        table: A row for each network, in the order in which they were given.
        notes: Sentences on what the estimates measure and rely on.
        warnings: Sentences on why they may mislead.
    """

    def _repr_html_(self) -> str:
        from hiddenprobe.ranking.report import page_of
        from hiddenprobe.reports.pages import in_notebook

        return in_notebook(page_of(self))
