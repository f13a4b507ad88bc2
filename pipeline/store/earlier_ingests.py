"""Find a folder's networks in a root under another key, so that they need not be read and traced again.

That key is the first release's, which held the labels, or one from when more of the networks had a label.
"""

from dataclasses import dataclass, replace

from hiddenprobe.core import arrow
from hiddenprobe.core.keys import digest
from hiddenprobe.core.storage import Location
from hiddenprobe.io.folders.parts import all_files_of
from hiddenprobe.zoo import table
from hiddenprobe.zoo.folder.index import FolderIndex
from pipeline.planning.fingerprints import fingerprints
from pipeline.planning.nodes import Node
from pipeline.store.artifact_dir import ArtifactDir
from pipeline.store.first_release import as_first_released
from stages.ingest.rejects import REJECTS
from stages.jobs.files import Artifact

# The settings of a folder zoo, besides its architecture, that decide what its table holds.
SAME_SETTINGS = ("name", "max_member_mb", "code", "folder", "models")


@dataclass(frozen=True)
class EarlierIngests:
    root: Location
    # Whether `ingest` is about to be redone, and so needs a key that describes exactly what it will hold.
    forced: bool = False

    def choose(self, ingest: Node) -> Node:
        """Return the node to plan with in place of a folder's `ingest`: an earlier one, or else itself."""
        directories = [
            ArtifactDir(self.root, "ingest", child.name) for child in (self.root / "ingest").children()
        ]
        manifests = {directory.folder.name: directory.manifest() for directory in directories}
        if not any(manifests.values()):
            return ingest
        if manifests.get((released := as_first_released(ingest)).key):
            return released
        if manifests.get(ingest.key) or self.forced:
            return ingest
        committed = [
            (directory, manifest)
            for directory in directories
            if (manifest := manifests[directory.folder.name])
        ]
        # The oldest first, so that the choice stays the same as more are made.
        for directory, manifest in sorted(committed, key=lambda pair: pair[1].get("committed_at", "")):
            earlier = replace(ingest, settings=manifest.get("settings", {}))
            if earlier.key == directory.folder.name and _holds(earlier, directory.artifact(manifest), ingest):
                return earlier
        return ingest


def _holds(earlier: Node, artifact: Artifact, ingest: Node) -> bool:
    """Whether `artifact` has every network that `ingest` would read, from the same files and settings."""
    folder: FolderIndex = ingest.config
    old, new = earlier.settings["zoo"], ingest.settings["zoo"]
    old_architecture = {key: value for key, value in old.get("architecture", {}).items() if value is not None}
    if (
        any(old.get(key) != new.get(key) for key in SAME_SETTINGS)
        or old_architecture != folder.zoo.architecture.given()
    ):
        return False
    sizes = artifact.folder.sizes()
    if any(sizes.get(name) != file.size for name, file in artifact.files.items()):
        return False

    files, setting_columns = artifact.locations("zoo-"), folder.zoo.architecture.columns
    columns = [name for name in arrow.column_names(files[0]) if name in setting_columns]
    stored = {
        row["model_id"]: row for row in arrow.read(files, table.SCHEMA, ["model_id", *columns]).to_pylist()
    }
    # A reject without a split is a file that was never opened.
    rejects = arrow.read([artifact.folder / "rejects.parquet"], REJECTS, ["model_id", "split"]).to_pylist()
    rejected = {reject["model_id"] for reject in rejects if reject["split"]}

    unusable = [entry for entry in folder.entries if entry.name not in stored]
    if any(entry.name not in rejected for entry in unusable):
        return False
    # A rejected network's own settings are not stored, and the user may have corrected them since.
    if unusable and any(name in setting_columns for name in (*columns, *folder.extra_types())):
        return False
    if len(unusable) > folder.zoo.max_rejected * len(folder.entries):
        return False
    for entry in folder.entries:
        row = stored.get(entry.name)
        if row and any(row.get(name) != entry.extras.get(name) for name in setting_columns):
            return False
    paths = all_files_of(folder.zoo.source / name for name in sorted({*stored, *rejected}))
    return (
        all(path.is_file() for path in paths) and digest(fingerprints(paths, "zoo.source")) == old["source"]
    )
