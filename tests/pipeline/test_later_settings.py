"""A setting that a later release adds redoes nothing while it is at its default."""

import inspect
import shutil
import subprocess
import sys
from pathlib import Path

from hiddenprobe.core.keys import first_settings
from hiddenprobe.core.settings import Settings
from hiddenprobe.methods.registry import METHODS
from hiddenprobe.methods.settings import ReadoutSettings
from hiddenprobe.methods.train_settings import TrainSettings
from hiddenprobe.networks.capture import Capture
from hiddenprobe.networks.config import ArchitectureConfig
from hiddenprobe.zoo.catalog import ZOOS
from hiddenprobe.zoo.holdout import Holdout
from hiddenprobe.zoo.settings import ZooSettings
from stages.pad import PadConfig
from stages.report.config import Case
from stages.sweep.config import SweepConfig
from tests.golden.releases import RELEASES, unpack
from tests.support.commands import REPOSITORY

# A class of each kind that enters a key.
CLASSES = (
    TrainSettings,
    METHODS["hiddenprobe"],
    ZooSettings,
    ArchitectureConfig,
    Holdout,
    Capture,
    PadConfig,
    SweepConfig,
    Case,
)


def test_a_released_root_stays_done_when_settings_are_added_and_goes_stale_when_one_is_used(tmp_path):
    for package in ("hiddenprobe", "stages", "pipeline"):
        shutil.copytree(REPOSITORY / package, tmp_path / package)
    for number, settings_class in enumerate(CLASSES):
        file = tmp_path / Path(inspect.getfile(settings_class)).relative_to(REPOSITORY)
        source = inspect.getsource(settings_class)
        default = None if settings_class in (SweepConfig, Case) else 1
        file.write_text(
            file.read_text().replace(source, f"{source}    later_{number}: int | None = {default}\n")
        )
    unpack(RELEASES[0] / "project.tar.xz", tmp_path)

    def plan(*arguments):
        command = [sys.executable, "-m", "pipeline", "run", "--dry-run", *arguments]
        return subprocess.run(command, cwd=tmp_path, text=True, capture_output=True, check=True).stdout

    assert "Nothing to do" in plan("built.yaml", "--set=train.later_0=1")
    assert "Nothing to do" in plan("folder.yaml")
    assert "hiddenprobe.later_0 changed" in plan("built.yaml", "--set=train.later_0=2")


def test_every_class_of_a_method_or_a_zoo_is_listed_with_settings_that_it_still_has():
    classes = {
        base
        for settings_class in (*METHODS.values(), *ZOOS.values(), ReadoutSettings)
        for base in settings_class.__mro__
        if issubclass(base, Settings) and base is not Settings
    }
    for settings_class in classes:
        assert set(first_settings()[settings_class.__name__]) <= settings_class.model_fields.keys()
