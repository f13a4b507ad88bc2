"""The command's own start: its version, the names of its packages, and the embedded cluster's folder."""

import json
import subprocess
import sys
import tempfile
from importlib import metadata
from pathlib import Path

import pytest

from hiddenprobe.core.errors import InputError, RunError
from pipeline.cluster import connection, temporary
from tests.support.commands import BIN, background, hiddenprobe


def test_the_command_prints_its_version():
    out = subprocess.run(
        [BIN / "hiddenprobe", "--version"], text=True, capture_output=True, check=True
    ).stdout
    assert out == f"hiddenprobe {metadata.version('hiddenprobe')}\n"


@pytest.mark.parametrize("file", ["stages.py", "pipeline.py", "pipeline/__init__.py"])
def test_a_users_module_that_shadows_a_package_is_named(tmp_path, monkeypatch, file):
    (tmp_path / file).parent.mkdir(exist_ok=True)
    (tmp_path / file).write_text("raise SystemExit('it ran')")
    command = [BIN / "hiddenprobe", "status", "quickstart"]
    assert subprocess.run(command, cwd=tmp_path, capture_output=True).returncode == 0
    monkeypatch.setenv("PYTHONPATH", str(tmp_path))  # as a Ray job has its working directory
    result = subprocess.run(command, cwd=tmp_path, text=True, capture_output=True)
    assert result.returncode == 2
    assert f"{tmp_path / file} shadows hiddenprobe's own package" in result.stderr


def test_a_module_that_would_shadow_a_package_in_workers_is_named_before_ray_starts(project, monkeypatch):
    (project.folder / "stages.py").touch()
    monkeypatch.chdir(project.folder)
    assert "stages.py shadows hiddenprobe's own package 'stages'" in project.run_on_ray(expect=2).err


def test_a_users_file_where_the_record_would_go_is_kept_and_a_later_record_is_refused(finished):
    record = finished.root / "experiments/tiny.json"
    record.write_text('{"notes": "mine"}')
    assert f"{record} is not a record" in finished.run("--only=report", "--force").out
    assert record.read_text() == '{"notes": "mine"}'
    record.write_text(json.dumps({"format_version": 2, "artifacts": {}}))
    assert "format version 2" in finished.run(expect=2).err
    assert "there is no user 'runs'" in hiddenprobe("gc", "--root=~runs", expect=2).err


@pytest.fixture
def short_folder(monkeypatch):
    with tempfile.TemporaryDirectory(prefix="t", dir="/tmp") as name:
        monkeypatch.setenv("RAY_TMPDIR", name)
        yield Path(name)


def test_a_killed_runs_folder_is_removed_by_the_next_and_no_other(short_folder):
    (short_folder / "hiddenprobe-thesis").mkdir()
    script = "import time; from pipeline.cluster import temporary\n"
    script += "with temporary.cluster_folder() as folder: print(folder, flush=True); time.sleep(99)"
    with background([sys.executable, "-c", script]) as other:
        theirs = Path(other.stdout.readline().strip())
        with temporary.cluster_folder():
            assert theirs.exists()
    assert theirs.exists()
    with temporary.cluster_folder() as ours:
        assert set(short_folder.iterdir()) == {ours, short_folder / "hiddenprobe-thesis"}
    assert not ours.exists()


def test_a_tmpdir_too_long_for_sockets_is_avoided_or_named(short_folder, monkeypatch):
    monkeypatch.delenv("RAY_TMPDIR")
    monkeypatch.setattr(tempfile, "tempdir", str(short_folder / ("x" * 50)))
    with temporary.cluster_folder() as folder:
        assert len(f"{folder}/session_2026-01-01_00-00-00_123456_1234567/sockets/plasma_store") < 104
    monkeypatch.setattr(temporary, "SHORT_PARENT", short_folder / "absent")
    with pytest.raises(InputError, match=r"TMPDIR is .* too long"), temporary.cluster_folder():
        pass


@pytest.mark.parametrize("timeouts", [2, 3])
def test_rays_start_is_tried_three_times(short_folder, monkeypatch, timeouts):
    import ray

    calls = []

    def start(*arguments, **options):
        calls.append("start")
        if calls.count("start") <= timeouts:
            raise Exception("The current node timed out during startup.")

    monkeypatch.setattr(ray, "init", start)
    monkeypatch.setattr(ray, "is_initialized", lambda: False)
    monkeypatch.setattr(ray, "shutdown", lambda: calls.append("stop"))
    try:
        with connection.connect(None):
            calls.append("work")
    except RunError as error:
        calls.append(str(error)[:28])
    last = ["work", "stop"] if timeouts == 2 else ["stop", "Ray did not start in 3 tries"]
    assert calls == ["start", "stop", "start", "stop", "start", *last]
    assert not list(short_folder.iterdir())
