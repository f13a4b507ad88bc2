"""Read untrusted files: archives, and the checkpoints in them. Nothing is unpacked and no code is run."""

from hiddenprobe.errors import InputError


class Unreadable(InputError):
    """A file that gives no network. `reason` is one of a few fixed phrases, by which rejects are counted."""

    def __init__(self, reason: str, detail: str) -> None:
        super().__init__(reason, detail)
        self.reason, self.detail = reason, detail

    def __str__(self) -> str:
        return f"{self.reason}: {self.detail}"
