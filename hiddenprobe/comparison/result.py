"""`Comparison`, as Python's callers get it."""

from hiddenprobe.comparison.compared import ComparedNetworks


class Comparison(ComparedNetworks):
    """What is alike among n networks, what is odd, and how they are related. `compare` makes one.

    Attributes:
        outlier_scores: (n,): higher is odder, and above 5 is worth a look. NaN for one that did not run.
        parent: (n,): the index of each network's likeliest relative in `parents`, or -1 for none. Only the
            relation "derived" in `networks` says that it came from that one.
    """

    def _repr_html_(self) -> str:
        from hiddenprobe.comparison.report import page_of
        from hiddenprobe.reports.pages import in_notebook

        return in_notebook(page_of(self))
