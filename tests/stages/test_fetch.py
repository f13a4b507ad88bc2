"""Downloads from a host that misbehaves, and the checks of what arrives."""

import hashlib
import json
import pickle
import shutil
import subprocess
from dataclasses import replace
from pathlib import Path

import numpy as np
import pytest

import hiddenprobe
from hiddenprobe.zoo.published.sources import PublishedFile
from stages.fetch.checks import FileCheck
from stages.fetch.download import Client, HostError
from stages.workers.resources import FetchWorkers
from tests.support.commands import Project
from tests.support.host import host

DATA = b"PK" + np.random.default_rng(0).bytes(2**20 - 2)
FILES = {"mnist-inrs.zip": DATA, "mnist_splits.json": b"{}"}
FETCH_SETTINGS = {"retries": 2, "backoff": 0.01, "timeout": 0.5, "part_mb": 0.25}


def client():
    return Client(FetchWorkers(**FETCH_SETTINGS))


def inspected(server):
    return client().inspect(f"{server.url}/mnist-inrs.zip")


@pytest.mark.parametrize("behaviours", [(), ("redirect",), ("confirm",), ("redirect", "confirm")])
@pytest.mark.parametrize("script", [[], [500, 503], [403, 403], ["cut", "cut"], ["no ranges"], ["stall"]])
def test_a_part_arrives_whole_whatever_the_host_does(behaviours, script):
    with host(FILES, *behaviours) as server:
        remote = inspected(server)
        server.script += script
        assert (remote.size, remote.ranges) == (len(DATA), True)
        assert client().part(remote, 1000, 700_000) == DATA[1000:700_000]


def test_a_broken_part_goes_on_from_where_it_stopped():
    with host(FILES) as server:
        remote = inspected(server)
        server.script += ["cut"] * 4  # more breaks than retries, but each brings bytes
        assert client().part(remote, 0, len(DATA)) == DATA
        starts = [start for _, start, _ in server.requests[1:]]
        assert starts == sorted(set(starts))


def test_retry_after_is_obeyed_within_reason():
    with host(FILES) as server:
        server.script += [429]
        inspected(server)
        assert server.requests[1][2] - server.requests[0][2] >= 1
        server.script, server.retry_after = [429], "Fri, 31 Dec 2100 23:59:59 GMT"
        with pytest.raises(HostError, match="asks for a pause"):
            inspected(server)


@pytest.mark.parametrize(
    ("habit", "message", "tries"),
    [
        ("page", "a web page", 2),
        ("quota", "Too many users have viewed this file", 2),
        (404, "HTTP 404", 1),
        (401, "HTTP 401", 1),
        (403, "HTTP 403, after 3 tries", 3),
        (503, "HTTP 503, after 3 tries", 3),
    ],
)
def test_a_refusal_is_reported_and_not_saved(habit, message, tries):
    with host(FILES, habit) as server, pytest.raises(HostError, match=message):
        inspected(server)
    assert len(server.requests) == tries


def test_every_request_names_the_tool_and_its_version():
    with host(FILES, "redirect", "confirm") as server:
        client().part(inspected(server), 0, 10)
    assert server.user_agents == {f"hiddenprobe/{hiddenprobe.__version__}"}


def part_in_a_worker(remote, start, stop):
    """Download as a Ray task does, which has a client of its own and a copy of `remote`."""
    return client().part(pickle.loads(pickle.dumps(remote)), start, stop)


def test_a_download_is_confirmed_once_for_all_its_parts_even_by_a_busy_host():
    with host(FILES, "confirm") as server:
        remote = inspected(server)
        server.script += [503]
        for start in (0, 5000, 10_000):
            assert part_in_a_worker(remote, start, start + 5000) == DATA[start : start + 5000]
        assert b"".join(client().whole(remote)) == DATA
    assert len(server.forms_read) == 1
    assert server.ticket not in repr(remote)


@pytest.mark.parametrize("start", [0, 100, 5000])  # the form's start, its middle, and past its end
@pytest.mark.parametrize("on_expiry", ["form", 400, 403, 410])
def test_an_expired_confirmation_is_renewed_once_by_a_worker(on_expiry, start):
    with host(FILES, "confirm") as server:
        remote, server.on_expiry = inspected(server), on_expiry
        for server.ticket in ("second-ticket", "third-ticket"):
            for _ in range(3):
                assert part_in_a_worker(remote, start, start + 300) == DATA[start : start + 300]
    assert len(server.forms_read) == 3


def test_a_quota_reached_after_the_confirmation_is_reported():
    with host(FILES, "confirm") as server:
        remote, server.behaviours = inspected(server), ("quota",)
        with pytest.raises(HostError, match="Too many users"):
            client().part(remote, 100, 200)


@pytest.mark.parametrize("behaviours", [(), ("confirm",)])
def test_parts_of_two_versions_are_never_mixed(behaviours):
    with host(dict(FILES), *behaviours) as server:
        remote = inspected(server)
        server.files["mnist-inrs.zip"] = DATA[::-1]
        with pytest.raises(HostError, match="changed"):
            client().part(remote, 10, 20)


def test_each_kind_of_published_digest_is_checked():
    blob = (
        subprocess.run(["git", "hash-object", "--stdin"], input=DATA, capture_output=True, check=True)
        .stdout.decode()
        .strip()
    )
    for digest in {
        "md5": hashlib.md5(DATA).hexdigest(),
        "sha256": hashlib.sha256(DATA).hexdigest(),
        "git-blob": blob,
    }.items():
        source = replace(PublishedFile("a.zip", ()), digest=digest)
        for data, is_intact in ((DATA, True), (DATA[:-1] + b"?", False)):
            check = FileCheck(source, len(data), verify=True)
            assert b"".join(check.watch([data[:9], data[9:]])) == data
            assert (check.problem() is None) == is_intact


def project_for(server, folder):
    return Project(
        folder,
        {
            "zoo": {"name": "mnist-inr", "mirror": server.url, "verify": False},
            "resources": {"fetch": FETCH_SETTINGS | {"timeout": 30}},
        },
    )


def fetched(project, *flags):
    return {Path(file).name: Path(file).read_bytes() for file in project.rows(*flags)["fetch"]["files"]}


@pytest.mark.parametrize(
    ("behaviours", "requests"), [(("redirect",), 10), (("no ranges",), 3), (("no ranges", "no length"), 2)]
)
def test_the_stage_fetches_in_parts_or_as_one_stream_and_records_digests(
    cluster, tmp_path, behaviours, requests
):
    with host(FILES, *behaviours) as server:
        once = ["cut"] if behaviours == ("no ranges",) else []
        server.rule = lambda name, start: (
            once.pop() if once and start is None and name.endswith("zip") else None
        )
        project = project_for(server, tmp_path)
        project.run_on_ray("--only", "fetch")
    files = fetched(project)
    assert (
        json.loads(files.pop("sources.json"))["files"]["mnist-inrs.zip"]["sha256"]
        == hashlib.sha256(DATA).hexdigest()
    )
    assert files == FILES
    assert sum(name.endswith("zip") for name, _, _ in server.requests) == requests


def test_a_failing_host_gets_advice_and_the_next_run_resumes(tmp_path):
    with host(FILES) as server:
        server.rule = lambda name, start: 503 if start == 3 * 2**18 else None
        project = project_for(server, tmp_path)
        error = project.run("--only", "fetch", "resources.fetch.parallel=1", expect=1).err
        assert all(
            part in error
            for part in ("cannot download mnist-inrs.zip: HTTP 503", "zoo.source=FOLDER", "mnist_splits.json")
        )
        server.rule, server.requests = lambda name, start: None, []
        project.run("--only", "fetch")
    assert [start for name, start, _ in server.requests if name.endswith("zip")] == [0, 3 * 2**18]
    assert fetched(project)["mnist-inrs.zip"] == DATA


def test_the_stage_confirms_each_file_once_a_run_and_stores_no_confirmation(cluster, tmp_path):
    def stored_files_holding(text):
        files = [file for file in project.root.rglob("*") if file.is_file()]
        return [file for file in files if text in str(file) or text.encode() in file.read_bytes()]

    with host(FILES, "confirm") as server:
        server.rule = lambda name, start: 503 if start == 3 * 2**18 else None
        project = project_for(server, tmp_path)
        error = project.run_on_ray("--only", "fetch", "resources.fetch.parallel=1", expect=1).err
        assert sorted(server.forms_read) == sorted(FILES)
        assert stored_files_holding("receipts")  # the unfinished work is there to be searched
        assert not stored_files_holding(server.ticket)
        assert server.ticket not in error

        server.rule, server.requests, server.ticket = lambda name, start: None, [], "second-ticket"
        project.run("--only", "fetch")
    assert [start for name, start, _ in server.requests if name.endswith("zip") and start] == [3 * 2**18]
    assert fetched(project)["mnist-inrs.zip"] == DATA
    assert not stored_files_holding(server.ticket)


def test_a_wrong_digest_fails_the_stage(tmp_path):
    with host(FILES) as server:
        project = project_for(server, tmp_path)
        assert "not the published" in project.run("--only", "fetch", "zoo.verify=true", expect=1).err
    assert project.rows("zoo.verify=true")["fetch"]["state"] == "failed"


def test_free_space_is_checked_before_any_part_is_fetched(tmp_path, monkeypatch):
    monkeypatch.setattr(
        shutil, "disk_usage", lambda path, real=shutil.disk_usage: real(path)._replace(free=2**20)
    )
    with host(FILES) as server:
        assert "needs 2.1 MB" in project_for(server, tmp_path).run("--only", "fetch", expect=1).err
    assert len(server.requests) == 2


def test_a_users_own_files_are_checked_in_place(tmp_path):
    project = Project(tmp_path, {"zoo": {"name": "mnist-inr", "source": ".", "verify": False}})
    assert "has no mnist-inrs.zip" in project.run("--only", "fetch", expect=2).err
    (tmp_path / "mnist_splits.json").write_text("{}")
    (tmp_path / "mnist-inrs.zip").write_text("<html>Sign in")
    assert "not a .zip file" in project.run("--only", "fetch", expect=2).err
    (tmp_path / "mnist-inrs.zip").write_bytes(DATA)
    assert "zoo.verify=false" in project.run("--only", "fetch", "zoo.verify=true", expect=2).err
    project.run("--only", "fetch")
    assert list(fetched(project)) == ["sources.json"]
