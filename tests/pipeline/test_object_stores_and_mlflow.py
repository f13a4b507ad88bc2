"""S3, Cloud Storage and MLflow servers, all started here."""

import os
import socket
import sys
import time
from contextlib import contextmanager
from pathlib import Path

import polars as pl
import pytest
import torch
from polars.testing import assert_frame_equal

from hiddenprobe import load_traces, read_runs
from hiddenprobe.core import buckets, storage
from hiddenprobe.core.storage import Location
from pipeline.store import lease as leases
from tests.support.commands import (
    BIN,
    DEFAULT_LR_SPACE,
    REPOSITORY,
    TINY,
    Project,
    background,
    epochs_done,
    extra_node,
    free_port,
    hiddenprobe,
    mlflow_runs,
    wait_for,
)
from tests.support.host import host
from tests.support.tiny_models import adapter_zoo, traced
from tests.support.trainers import trainer_folders


def is_listening(port):
    with socket.socket() as client:
        return client.connect_ex(("127.0.0.1", port)) == 0


@pytest.fixture(scope="module")
def bucket(tmp_path_factory):
    import boto3

    port = int(os.environ["AWS_ENDPOINT_URL"].rpartition(":")[2])
    log = (tmp_path_factory.mktemp("s3") / "log").open("w")
    with (
        log,
        background([BIN / "moto_server", "--host", "127.0.0.1", "--port", port], log),
        pytest.MonkeyPatch.context() as patch,
    ):
        patch.setenv("XDG_DATA_HOME", str(tmp_path_factory.mktemp("data")))
        wait_for(lambda: is_listening(port))
        boto3.client("s3").create_bucket(Bucket="zoo")
        yield "s3://zoo"


@pytest.fixture(scope="module")
def gcs_bucket(tmp_path_factory):
    port = int(os.environ["STORAGE_EMULATOR_HOST"].rpartition(":")[2])
    server = [sys.executable, REPOSITORY / "tests/support/gcs.py", port]
    with background(server, None), pytest.MonkeyPatch.context() as patch:
        patch.setenv("XDG_DATA_HOME", str(tmp_path_factory.mktemp("data")))
        wait_for(lambda: is_listening(port))
        yield "gs://zoo"


@pytest.fixture(params=["bucket", "gcs_bucket"])
def any_bucket(request):
    return request.getfixturevalue(request.param)


def test_files_and_folders_in_a_bucket_behave_as_on_a_disk(any_bucket, tmp_path):
    for root in (Location.of(tmp_path), Location.of(f"{any_bucket}/plain")):
        (root / "absent").delete()
        assert ((root / "absent").children(), (root / "absent/a.json").read_json()) == ([], None)
        for name in ("a/b/c", "a/d", "e"):
            (root / name).write(name.encode())
        (root / "e").copy_to(root / "f/e")
        assert [child.name for child in root.children()] == ["a", "e", "f"]
        (root / "a").delete()
        (root / "e").delete()
        assert (root.sizes(), (root / "f/e").read()) == ({"f/e": 1}, b"e")


def test_a_write_that_raises_leaves_no_part_of_itself(any_bucket, monkeypatch):
    def broken(chunks):
        yield from [b"12345"] * chunks
        raise OSError("the source broke off")

    monkeypatch.setattr(storage, "READ_AHEAD_BYTES", 12)
    old, new = (Location.of(f"{any_bucket}/broken/{name}") for name in ("old", "new"))
    old.write(b"old")
    for file, chunks in ((old, 2), (new, 1), (new, 9)):
        with pytest.raises(OSError, match="broke off"):
            file.write_chunks(broken(chunks))
    assert (old.read(), new.exists()) == (b"old", False)
    new.write_chunks([b"12345"] * 9)
    assert new.read() == b"12345" * 9


def test_a_lease_in_a_bucket_excludes_others_and_lapses_when_its_holder_is_gone(any_bucket, monkeypatch):
    monkeypatch.setattr(leases, "HEARTBEAT_SECONDS", 0.2)
    monkeypatch.setattr(leases, "LAPSE_SECONDS", 2)
    folder, waits = Location.of(f"{any_bucket}/leased"), []
    with leases.lease(folder, leases.refuse):
        time.sleep(3.5)
        assert leases.is_held(folder)
        with pytest.raises(leases.Busy), leases.lease(folder, leases.refuse):
            pass
    (folder / "leases/killed").write(b"")
    with leases.lease(folder, lambda: waits.append(1)):
        assert waits == [1]


@contextmanager
def empty_store(monkeypatch):
    """A node that starts meanwhile has another S3, which holds nothing."""
    with host({}) as empty, monkeypatch.context() as patch:
        empty.RequestHandlerClass = type(
            "Empty", (empty.RequestHandlerClass,), {"do_HEAD": empty.RequestHandlerClass.do_GET}
        )
        patch.setenv("AWS_ENDPOINT_URL", empty.url)
        yield


def test_a_node_that_cannot_see_the_root_is_named_before_any_work(cluster, bucket, tmp_path, monkeypatch):
    project = Project(tmp_path, TINY, f"{bucket}/unseen")
    assert project.rows()["build"]["state"] == "missing"
    with empty_store(monkeypatch), extra_node(cluster, num_cpus=1) as node:
        error = project.run_on_ray(expect=2).err
    assert f"id {node.node_id[:8]}) cannot see the root {bucket}/unseen" in error
    assert not Location.of(f"{bucket}/unseen/build").exists()


@pytest.mark.slow
@pytest.mark.parametrize("stage", ["trace", "train"])
def test_a_node_that_joins_later_and_cannot_see_the_root_is_named(
    cluster, bucket, tmp_path, stage, monkeypatch
):
    project = Project(tmp_path, TINY | {"methods": {"probegen": {}}, "seeds": [0]}, f"{bucket}/late")
    flags = [f"--until={stage}", f"resources.{stage}.gpus=1", "resources.wait_for_autoscaling=true"]
    with project.started(*flags, RAY_ADDRESS=cluster.address) as process, empty_store(monkeypatch):
        wait_for(lambda: (line := process.stdout.readline()).startswith(stage) or not line)
        with extra_node(cluster, num_cpus=1, num_gpus=1):
            out, _ = process.communicate()
    assert process.returncode == 2, out
    assert f"cannot see {bucket}/late/scratch" in out


@pytest.mark.slow
def test_the_whole_pipeline_runs_on_a_bucket_with_the_same_scores(cluster, unbroken, any_bucket, tmp_path):
    methods = {name: TINY["methods"][name] for name in ("hiddenprobe", "hiddenprobe-cached")}
    project = Project(
        tmp_path,
        TINY | {"methods": methods, "seeds": [0], "sweep": {"space": DEFAULT_LR_SPACE}},
        f"{any_bucket}/root",
    )
    (project.run_on_ray if any_bucket.startswith("s3") else project.run)()
    results = pl.read_parquet(Location.of(f"{project.paths()['report']}/results.parquet").read())
    expected = unbroken.table("report").filter(pl.col("method").is_in(list(methods)), seed=0)
    assert_frame_equal(results, expected, check_exact=True)
    assert "Nothing to do" in project.run().out
    assert "Nothing is abandoned" in hiddenprobe("gc", "--root", project.root).out
    superseded = project.paths()["report"]
    project.run("--only=report", "--force")
    assert superseded in hiddenprobe("gc", "--root", project.root, "--delete").out
    assert not Location.of(superseded).exists()
    assert not project.not_done()


@pytest.mark.slow
def test_a_download_is_fetched_into_a_bucket_and_ingested_from_it(cluster, bucket, tmp_path):
    from tests.support import miniatures

    for name in ("cifar10-inr", "fmnist-inr", "svhn-cnn"):
        expected = miniatures.write(name, tmp_path / name)
        with host({file.name: file.read_bytes() for file in (tmp_path / name).iterdir()}) as server:
            project = Project(
                tmp_path, {"zoo": {"name": name, "mirror": server.url, "verify": False}}, f"{bucket}/{name}"
            )
            assert (
                f"{len(expected)} networks, and 0 rejected"
                in project.run_on_ray("--until", "ingest", "resources.fetch.part_mb=0.05").out
            )


@pytest.mark.slow
def test_training_outlives_the_mlflow_server_and_the_next_run_sends_what_is_missing(
    cluster, finished, monkeypatch
):
    port = free_port()
    uri, folder = f"http://127.0.0.1:{port}", finished.folder
    server = [BIN / "mlflow", "server", "--host", "127.0.0.1", "--port", port, "--workers", 1]
    server += [
        "--backend-store-uri",
        f"sqlite:///{folder}/server.db",
        "--artifacts-destination",
        folder / "served",
    ]
    quiet = {"MLFLOW_SERVER_ENABLE_JOB_EXECUTION": "false"}
    flags = [
        "seeds=[0]",
        "methods={hiddenprobe: {size: small, head: neural, epochs: 60}}",
        "sweep={epochs: 1, space: {lr: [0.001, 0.002]}}",
    ]
    monkeypatch.setenv("MLFLOW_TRACKING_URI", uri)

    with (folder / "server.log").open("w") as log:
        with background(server, log, **quiet) as first:
            wait_for(lambda: is_listening(port))
            with finished.started(*flags, "--executor=inline") as process:
                wait_for(lambda: epochs_done(finished) >= 20 or process.poll() is not None)
                os.killpg(first.pid, 9)
                out, _ = process.communicate()
        assert process.returncode == 0, out
        assert "The work goes on" in out
        # It may also lack the sweep, which the tracking thread had perhaps not finished sending.
        assert "MLflow still lacks 1" in out or "MLflow still lacks 2" in out

        with background(server, log, **quiet):
            wait_for(lambda: is_listening(port))
            assert "Connecting to Ray" not in finished.run_on_ray(*flags).out
            client, runs = mlflow_runs(uri)
            assert [run.info.status for run in runs] == ["FINISHED"] * 4
            (fit,) = [run for run in runs if run.info.run_name == "hiddenprobe seed 0"]
            assert len(client.get_metric_history(fit.info.run_id, "train_loss")) == 60

            import mlflow

            model = mlflow.pyfunc.load_model(fit.data.tags["hiddenprobe.model"])
            assert model.predict(finished.table("build").head(3).to_pandas()).shape == (3,)


def uploaded(folder, prefix):
    for file in filter(Path.is_file, folder.rglob("*")):
        (Location.of(prefix) / file.relative_to(folder).as_posix()).write(file.read_bytes())
    return prefix


@pytest.fixture
def fetched(monkeypatch):
    """The objects that this process reads whole."""
    names, chunks = [], Location.chunks
    monkeypatch.setattr(Location, "chunks", lambda file: names.append(str(file)) or chunks(file))
    monkeypatch.setattr(buckets, "SETTLED_SECONDS", 0)
    return names


def test_runs_in_a_bucket_are_read_as_on_a_disk_and_are_stale_by_their_listing(any_bucket, tmp_path, fetched):
    local = trainer_folders(tmp_path / "local")
    for trainer in ("lightning-csv", "keras-tuner"):
        source = uploaded(local / trainer, f"{any_bucket}/runs/{trainer}")
        assert read_runs(source) == read_runs(local / trainer)
    assert not [name for name in fetched if name.endswith((".ckpt", ".h5"))]
    architecture = {"family": "mlp", "activation": "hparams.activation"}
    zoo = {"name": "folder", "source": source, "target": "score", "architecture": architecture}
    project = Project(tmp_path / "project", {"zoo": zoo, "methods": ["hiddenprobe"], "probes": {"count": 8}})
    project.run("--until=train")
    predictor, scores = Path(project.paths()["train hiddenprobe seed 0"]) / "predictor", []
    for networks in (source, local / "keras-tuner", f"{source}/trial_0003/checkpoint.weights.h5"):
        hiddenprobe("predict", predictor, networks, f"--output={tmp_path}/scores.csv")
        scores.append(pl.read_csv(tmp_path / "scores.csv")["prediction"].to_list())
    assert scores[0] == scores[1]
    assert scores[2] == pytest.approx(scores[0][3:4], abs=1e-5)

    fetched.clear()
    assert project.not_done() == {"report"}
    weights = Location.of(source) / "trial_0003/checkpoint.weights.h5"
    time.sleep(1)  # which is how finely S3 keeps times
    weights.write(weights.read())
    assert "ingest" in project.not_done()
    assert not [name for name in fetched if name.startswith(any_bucket)]


def test_workers_fetch_their_own_adapters_and_base_and_the_table_may_be_there_too(
    cluster, bucket, tmp_path, fetched
):
    sizes = adapter_zoo(tmp_path / "local", 6)
    rows = [f"{folder.name},{size}" for folder, size in sizes.items()]
    (tmp_path / "local/labels.csv").write_text("\n".join(["file,size", *rows]))
    prefix = uploaded(tmp_path / "local", f"{bucket}/hub")
    architecture = {"family": "huggingface", "base": f"{prefix}/base"}
    zoo = {
        "name": "folder",
        "source": f"{prefix}/adapters",
        "labels": f"{prefix}/labels.csv",
        "target": "size",
    }
    document = {
        "zoo": zoo | {"architecture": architecture},
        "methods": ["hiddenprobe-cached"],
        "probes": {"count": 4},
    }
    project = Project(tmp_path / "project", document)
    project.run_on_ray("--until=pad")
    assert not [name for name in fetched if name.endswith(".safetensors")]
    project.run("--until=trace")
    items = sorted(load_traces(project.file, project.root), key=lambda item: item["model_id"])
    expected = traced(list(sizes), 4).output
    torch.testing.assert_close(torch.stack([item["output"] for item in items]), expected)
