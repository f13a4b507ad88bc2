"""`hiddenprobe gc` deletes what runs abandoned, and nothing else."""

import json
import shutil
from pathlib import Path

import pytest

from hiddenprobe.core.storage import Location
from pipeline.store.lease import lease, refuse
from tests.support.commands import hiddenprobe, snapshot

KEY, STAMP = "0123456789abcdef", "20260101-120000-abcd"
USER_FILES = [
    "scratch/thesis/model.pt",
    "scratch/locked/lock",
    "scratch/notes.txt",
    f"scratch/{STAMP}/model.pt",
    "train/exp1/work-notes/todo.txt",
    "train/exp1/attempt-0123456789ab/model.pt",
    f"train/{KEY}/attempt-0123456789ab/model.pt",
    "train/data.csv",
    "report/attempt-1/draft.tex",
]


def write(root, *names):
    for name in names:
        (root / name).parent.mkdir(parents=True, exist_ok=True)
        (root / name).write_bytes(b"x" * 1000)


def test_gc_lists_abandoned_attempts_and_deletes_only_when_asked(finished):
    superseded = Path(finished.paths()["report"])
    finished.run("--only", "report", "--force")
    key_folder = finished.root / "train" / KEY
    dead, old, live = f"attempt-{'d' * 12}", f"work-{'0' * 12}", f"work-{'1' * 12}"
    write(key_folder, f"{dead}/part", f"{old}/part", f"{live}/part")
    (key_folder / "work.json").write_text(json.dumps({"folder": live, "inputs": {}}))
    abandoned, before = [superseded, key_folder / dead, key_folder / old], snapshot(finished.root)

    out = hiddenprobe("gc", "--root", finished.root).out
    assert all(str(folder) in out for folder in abandoned)
    assert out.count(str(finished.root)) == 3
    assert snapshot(finished.root) == before

    with lease(Location.of(finished.root / "scratch" / STAMP), refuse):
        assert "a run is working" in hiddenprobe("gc", "--root", finished.root, "--delete", expect=2).err
    assert all(folder.exists() for folder in abandoned)
    with lease(Location.of(key_folder), refuse):
        assert "a run is working on them (1)" in hiddenprobe("gc", "--root", finished.root, "--delete").out
    assert (key_folder / dead).exists()

    hiddenprobe("gc", "--root", finished.root, "--delete")
    assert not any(folder.exists() for folder in abandoned)
    assert (key_folder / live / "part").exists()
    assert not finished.not_done()
    assert "Nothing is abandoned" in hiddenprobe("gc", "--root", finished.root).out


@pytest.mark.parametrize("content", ["{", "{}", "[]", '{"format_version": 1}'])
def test_gc_keeps_and_names_every_attempt_of_a_damaged_manifest(finished, content):
    attempt = Path(finished.paths()["build"])
    (attempt.parent / "manifest.json").write_text(content)
    assert str(attempt.parent) in hiddenprobe("gc", "--root", finished.root, "--delete").out
    assert attempt.exists()
    assert "build" in finished.not_done()


@pytest.mark.parametrize("flags", [[], ["--delete"]])
def test_gc_refuses_a_folder_that_is_no_root_and_writes_nothing_there(tmp_path, flags):
    write(tmp_path, *USER_FILES)
    before = snapshot(tmp_path)
    assert "is not a root" in hiddenprobe("gc", "--root", tmp_path, *flags, expect=2).err
    assert snapshot(tmp_path) == before


def test_gc_leaves_and_names_the_users_own_files_within_a_root(finished, tmp_path):
    write(finished.root, *USER_FILES)
    fit = Path(finished.paths()["train statnn seed 0"])
    shutil.copytree(fit, fit.with_name("attempt-backup"))
    write(tmp_path, "elsewhere/model.pt")
    fit.with_name(f"attempt-{'a' * 12}").symlink_to(tmp_path / "elsewhere")
    before = snapshot(tmp_path)
    out = hiddenprobe("gc", "--root", finished.root, "--delete").out
    assert snapshot(tmp_path) == before
    assert "nothing shows that hiddenprobe made them (10)" in out
    assert "scratch/thesis" in out
