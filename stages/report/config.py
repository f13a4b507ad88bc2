from hiddenprobe.settings import Settings


class ReportConfig(Settings):
    title: str
    zoo: str
    # The names of the inputs that are fits, in the order of the table.
    fits: tuple[str, ...]
