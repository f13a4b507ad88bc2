"""What this machine remembers for its user between runs. Without it work is redone, and nothing is wrong."""

import sqlite3
from collections.abc import Iterable, Iterator, Mapping
from contextlib import closing, contextmanager, suppress

import platformdirs

FILE = "cache-1.sqlite"  # the number is the format's version


def read(section: str, keys: Iterable[str]) -> dict[str, str]:
    """Return the values of those keys that are known."""
    keys, known = list(keys), dict[str, str]()
    if keys:
        with suppress(OSError, sqlite3.Error), _database() as database:
            for key in keys:
                known.update(
                    database.execute(
                        "SELECT key, value FROM kept WHERE section = ? AND key = ?", (section, key)
                    )
                )
    return known


def write(section: str, values: Mapping[str, str]) -> None:
    if values:
        with suppress(OSError, sqlite3.Error, UnicodeError), _database() as database:
            database.executemany(
                "REPLACE INTO kept VALUES (?, ?, ?)", [(section, *pair) for pair in values.items()]
            )


@contextmanager
def _database() -> Iterator[sqlite3.Connection]:
    file = platformdirs.user_cache_path("hiddenprobe", ensure_exists=True) / FILE
    with closing(sqlite3.connect(file)) as database, database:
        database.execute("PRAGMA synchronous = OFF")
        database.execute("CREATE TABLE IF NOT EXISTS kept (section, key, value, PRIMARY KEY (section, key))")
        yield database
