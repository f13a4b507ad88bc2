"""Where the recordings lie."""

import tarfile
from pathlib import Path

RELEASES = sorted(file.parent for file in Path(__file__).parent.glob("*/keys.json"))
# MLflow's store holds absolute paths. The tests replace this one.
RECORDED_AT = Path("/tmp/golden")


def unpack(archive, folder):
    with tarfile.open(archive) as tar:
        tar.extractall(folder, filter="data")
    return folder
