"""A setting that a later release adds redoes nothing while it is at its default."""

import shutil
import subprocess
import sys

from hiddenprobe.core.keys import first_settings
from hiddenprobe.core.settings import Settings
from hiddenprobe.methods.registry import METHODS
from hiddenprobe.methods.settings import ReadoutSettings
from hiddenprobe.zoo.catalog import ZOOS
from tests.golden.releases import RELEASES, unpack
from tests.support.commands import REPOSITORY

# A class of each kind that enters a key, by the line after which a setting is added to it.
ADDITIONS = {
    "hiddenprobe/training/settings.py": "class TrainSettings(Settings):",
    "hiddenprobe/methods/probing_settings.py": "class _Observing(ProbingSettings):",
    "hiddenprobe/zoo/settings.py": "    family: ClassVar[str]",
    "hiddenprobe/zoo/folder/blueprint.py": '    family: Literal["mlp", "cnn", "module", "transformer"]',
    "hiddenprobe/zoo/holdout.py": "    column: str",
    "hiddenprobe/networks/capture.py": "    layers: tuple[int, ...] | None = None",
    "stages/pad.py": "class PadConfig(Settings):",
    "stages/sweep/config.py": "    factor: int = Field(3, ge=2)",
    "stages/report/config.py": "    value: str | None",
}


def test_a_released_root_stays_done_when_settings_are_added_and_goes_stale_when_one_is_used(tmp_path):
    for package in ("hiddenprobe", "stages", "pipeline"):
        shutil.copytree(REPOSITORY / package, tmp_path / package)
    for number, (name, line) in enumerate(ADDITIONS.items()):
        source = (tmp_path / name).read_text()
        assert source.count(f"\n{line}\n") == 1
        added = f"    later_{number}: int | None = {None if 'config' in name else 1}"
        (tmp_path / name).write_text(source.replace(f"\n{line}\n", f"\n{line}\n{added}\n"))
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
        for kind in (*METHODS.values(), *ZOOS.values(), ReadoutSettings)
        for base in kind.__mro__
        if issubclass(base, Settings) and base is not Settings
    }
    for kind in classes:
        assert set(first_settings()[kind.__name__]) <= kind.model_fields.keys()
