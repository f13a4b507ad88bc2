from pathlib import Path

from hiddenprobe.storage import Location
from pipeline.lease import lease, refuse
from tests.support.commands import hiddenprobe


def test_gc_lists_abandoned_attempts_and_deletes_only_when_asked(finished):
    superseded = Path(finished.paths()["report"])
    finished.run("--only", "report", "--force")
    key = finished.root / "train" / "0123"
    for name in ("attempt-dead", "work-old", "work-live"):
        (key / name).mkdir(parents=True)
        (key / name / "part").write_bytes(b"x" * 1000)
    (key / "work.json").write_text('{"folder": "work-live"}')
    garbage = [superseded, key / "attempt-dead", key / "work-old"]

    out = hiddenprobe("gc", "--root", finished.root).out
    assert all(str(each) in out and each.exists() for each in garbage)
    assert out.count(str(finished.root)) == 3

    with lease(Location.of(finished.root / "scratch" / "running"), refuse):
        assert "a run is working" in hiddenprobe("gc", "--root", finished.root, "--delete", expect=2).err
    assert all(each.exists() for each in garbage)

    hiddenprobe("gc", "--root", finished.root, "--delete")
    assert not any(each.exists() for each in garbage)
    assert (key / "work-live/part").exists()
    assert not finished.not_done()
    assert "Nothing is abandoned" in hiddenprobe("gc", "--root", finished.root).out


def test_gc_keeps_every_attempt_of_a_damaged_manifest(finished):
    attempt = Path(finished.paths()["build"])
    (attempt.parent / "manifest.json").write_text("{")
    hiddenprobe("gc", "--root", finished.root, "--delete")
    assert attempt.exists()
