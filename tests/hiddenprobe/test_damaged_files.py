"""Files that are cut, corrupted or not what their names say. Each gives a result or an InputError."""

import io
import json
import pickle
import random
import tarfile
import warnings
import zipfile

import numpy as np
import openpyxl
import pyarrow as pa
import pyarrow.parquet as pq
import pytest
import safetensors.numpy
import safetensors.torch
import torch

import hiddenprobe
from hiddenprobe import InputError, RunError
from hiddenprobe.core import arrow
from hiddenprobe.core.errors import check_version
from hiddenprobe.core.storage import Location
from hiddenprobe.io.archives import open_archive
from hiddenprobe.io.formats.zoo_table import ZooRows
from hiddenprobe.io.tables.label_tables import read_label_table
from hiddenprobe.probes import given
from hiddenprobe.zoo import table
from tests.support.miniatures import saved, scripted, tarred, zipped
from tests.support.model_files import read_state
from tests.support.models import shifted_mlps
from tests.support.zoos import alike

MODELS, LABELS = shifted_mlps(12)
STATE = MODELS[0].state_dict()
ARRAYS = {name: tensor.numpy() for name, tensor in STATE.items()}


def written(write):
    write(buffer := io.BytesIO())
    return buffer.getvalue()


def mutations(data, count=150):
    """Cut short, or with a few bytes changed, mostly near the two ends, where the headers lie."""
    rng = random.Random(0)
    for _ in range(count):
        changed = bytearray(data)
        for _ in range(rng.randint(1, 3)):
            offset = rng.randrange(min(len(data), rng.choice([100, 400, len(data)]))) * rng.choice([1, 1, -1])
            changed[offset] = rng.choice([rng.randrange(256), *b"(){}'\",09\0"])
        yield bytes(changed) if rng.random() < 0.8 else data[: rng.randrange(len(data))]


def refusals(contents, file, read):
    messages = []
    for content in contents:
        file.write_bytes(content)
        try:
            with warnings.catch_warnings(action="ignore"):
                read(file)
        except (InputError, RunError) as error:
            messages.append(str(error))
    return messages


def rezipped(data, member):
    """The zip with one member damaged under a right checksum, as a faulty writer would leave it."""
    source = zipfile.ZipFile(io.BytesIO(data))
    for content in mutations(source.read(member)):
        with zipfile.ZipFile(buffer := io.BytesIO(), "w") as archive:
            for name in source.namelist():
                archive.writestr(name, content if name == member else source.read(name))
        yield buffer.getvalue()


def workbook(file):
    book = openpyxl.Workbook()
    for row in [("file", "accuracy"), ("a.pt", 0.5), ("b.pt", 0.25)]:
        book.active.append(row)
    book.save(file)


@pytest.fixture(scope="module")
def predictor():
    return hiddenprobe.fit(
        MODELS, LABELS, {"family": "mlp", "activation": "tanh"}, size="small", width=4, epochs=1
    )


CHECKPOINTS = {
    "pt": lambda: mutations(saved(STATE)),
    "pickle in a pt": lambda: rezipped(saved(STATE), "archive/data.pkl"),
    "old pt": lambda: mutations(saved(STATE, _use_new_zipfile_serialization=False)),
    "safetensors": lambda: mutations(safetensors.torch.save(STATE)),
    "npz": lambda: mutations(written(lambda file: np.savez_compressed(file, **ARRAYS))),
    "array in an npz": lambda: rezipped(written(lambda file: np.savez(file, **ARRAYS)), "0.weight.npy"),
    "whole model": lambda: rezipped(saved(MODELS[0]), "archive/data.pkl"),
    "old whole model": lambda: mutations(saved(MODELS[0], _use_new_zipfile_serialization=False)),
    "torchscript": lambda: rezipped(scripted(MODELS[0]), "archive/data.pkl"),
    "pickled arrays": lambda: mutations(pickle.dumps(ARRAYS, 2)),
    "pickled buffers": lambda: mutations(pickle.dumps([{"net": ARRAYS}], 5)),
    "pickled tensors": lambda: mutations(pickle.dumps(STATE)),
    "agent": lambda: mutations(zipped({"policy.pth": saved(STATE)})),
}


@pytest.mark.parametrize("file_format", CHECKPOINTS)
def test_a_damaged_checkpoint_is_named(predictor, tmp_path, file_format):
    messages = refusals(CHECKPOINTS[file_format](), tmp_path / "model", predictor)
    assert len(messages) > 40
    assert all(str(tmp_path / "model") in message for message in messages)


def test_a_damaged_index_of_shards_is_named(predictor, tmp_path):
    safetensors.torch.save_file(STATE, tmp_path / "shard.safetensors")
    index = json.dumps({"weight_map": dict.fromkeys(STATE, "shard.safetensors")}).encode()
    messages = refusals(mutations(index), tmp_path / "model.safetensors.index.json", predictor)
    assert len(messages) > 100
    assert all("model.safetensors.index.json" in message for message in messages)


def test_a_checkpoint_without_tensors_is_named(predictor, tmp_path):
    empties = [
        b"",
        safetensors.torch.save({}),
        written(np.savez),
        saved({}),
        saved(None),
        saved(torch.ones(2)),
    ]
    assert len(refusals(empties, tmp_path / "model", predictor)) == len(empties)


@pytest.mark.parametrize(
    "save", [lambda arrays: written(lambda f: np.savez(f, **arrays)), safetensors.numpy.save]
)
def test_the_size_limit_counts_tensors_as_they_will_be_held(tmp_path, save):
    (tmp_path / "model").write_bytes(save({"weight": np.zeros(1000, np.uint8)}))
    assert read_state(tmp_path / "model", 4000)["weight"].size == 1000
    with pytest.raises(InputError, match="too large"):
        read_state(tmp_path / "model", 3999)


def test_a_damaged_or_oversized_file_of_probes_is_named(tmp_path, monkeypatch):
    probes = written(lambda file: np.save(file, np.ones((100, 10), np.uint8)))
    assert len(refusals(mutations(probes), tmp_path / "probes.npy", given.read_probes)) > 40
    monkeypatch.setattr(given, "MAX_FILE_BYTES", 2000)
    (message,) = refusals([probes], tmp_path / "probes.npy", given.read_probes)
    assert "as float32 it is over the limit" in message


TABLES = {
    "csv": lambda: mutations(b"file,accuracy\na.pt,0.5\nb.pt,0.25\n"),
    "jsonl": lambda: mutations(b'{"file": "a.pt", "accuracy": 0.5}\n' * 2),
    "parquet": lambda: mutations(
        written(lambda f: pq.write_table(pa.table({"file": ["a"], "accuracy": [1]}), f))
    ),
    "xlsx": lambda: mutations(written(workbook), 50),
    "sheet in an xlsx": lambda: rezipped(written(workbook), "xl/worksheets/sheet1.xml"),
}


@pytest.mark.parametrize("file_format", TABLES)
def test_a_damaged_table_of_labels_is_named(tmp_path, file_format):
    messages = refusals(
        TABLES[file_format](), tmp_path / "labels", lambda file: read_label_table(file, ["file", "accuracy"])
    )
    assert len(messages) > 10
    assert all(str(tmp_path / "labels") in message for message in messages)


def test_a_damaged_zoo_table_is_named(tmp_path):
    members = [
        table.ZooRecord("a", "a", "train", 0.5, module.architecture, module.flat())
        for module in alike("mlp", ["tanh"], 1)
    ]
    data = arrow.to_parquet(table.zoo_table(members, {})).to_pybytes()
    messages = refusals(
        mutations(data), tmp_path / "zoo", lambda file: list(ZooRows(Location.of(file)).read())
    )
    assert len(messages) > 20
    assert all(str(tmp_path / "zoo") in message for message in messages)


@pytest.mark.parametrize("name", ["predictor.json", "weights.safetensors"])
def test_a_damaged_predictor_is_named(predictor, tmp_path, name):
    predictor.save(tmp_path)
    contents = mutations((tmp_path / name).read_bytes(), 100)
    messages = refusals(
        contents, tmp_path / name, lambda file: hiddenprobe.load_predictor(tmp_path)(MODELS[0])
    )
    assert sum(str(tmp_path) in message for message in messages) > 40


def test_only_a_later_format_is_refused():
    for version in (1, 2):
        check_version("the table", version, 2)
    with pytest.raises(InputError, match=r"format version 3.*Upgrade"):
        check_version("the table", 3, 2)
    with pytest.raises(InputError, match="damaged or was not written by hiddenprobe"):
        check_version("the table", None, 2)


def test_saving_replaces_a_predictor_and_nothing_else(predictor, tmp_path):
    for _ in range(2):
        predictor.save(tmp_path / "own")
    later = json.loads((tmp_path / "own/predictor.json").read_text()) | {"format_version": 99}
    theirs = {"weights.safetensors": b"a checkpoint", "predictor.json": b'{"port": 80}'}
    for number, (name, content) in enumerate(
        [*theirs.items(), ("predictor.json", json.dumps(later).encode())]
    ):
        (folder := tmp_path / str(number)).mkdir()
        (folder / name).write_bytes(content)
        with pytest.raises(InputError, match=str(folder)):
            predictor.save(folder)
        assert {file.name: file.read_bytes() for file in folder.iterdir()} == {name: content}


def members_of(file):
    with open_archive(Location.of(file)) as archive:
        return [entry.name for entry in archive.entries()]


def test_a_tar_gives_all_its_members_or_an_error(tmp_path):
    whole = tarred({f"{number}.pt": bytes([number + 1]) * 100 for number in range(10)})
    (tmp_path / "whole.tar").write_bytes(whole)
    assert len(members_of(tmp_path / "whole.tar")) == 10
    damaged = [whole + whole]  # two that were joined
    for start in range(0, 10 * 1024, 1024):
        damaged.append(whole[: start + 3] + b"!" + whole[start + 4 :])  # a wrong checksum
        damaged.append(whole[:start] + bytes(512) + whole[start + 512 :])  # a header of zeros
        damaged += [whole[:start], whole[: start + 100], whole[: start + 600]]
    assert len(refusals(damaged, tmp_path / "damaged.tar", members_of)) == len(damaged)


def test_a_tar_header_of_any_size_is_not_read_and_links_are_counted(tmp_path):
    (message,) = refusals([tarred({"x" * 2**21: b""})], tmp_path / "long.tar", members_of)
    assert "a header is too large" in message
    with tarfile.open(tmp_path / "links.tar", "w") as tar:
        link = tarfile.TarInfo("best.pt")
        link.type, link.linkname = tarfile.SYMTYPE, "0.pt"
        tar.addfile(link)
    with open_archive(Location.of(tmp_path / "links.tar")) as archive:
        assert (list(archive.entries()), archive.irregular) == ([], 1)
