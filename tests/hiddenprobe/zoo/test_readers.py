"""Each published format, read without Ray."""

import io
import tarfile
from importlib import import_module

import numpy as np
import pytest
import torch

from hiddenprobe.core.errors import InputError
from hiddenprobe.core.storage import Location
from hiddenprobe.io import archives
from hiddenprobe.zoo.catalog import ZOOS
from hiddenprobe.zoo.published.reading import Tally
from hiddenprobe.zoo.published.settings import PublishedZoo
from hiddenprobe.zoo.rejects import Reject
from hiddenprobe.zoo.table import ZooRecord
from tests.support import miniatures

PUBLISHED = [name for name, zoo_class in ZOOS.items() if issubclass(zoo_class, PublishedZoo)]


def read(name, folder, **settings):
    """Return the zoo's records, rejects and tallies."""
    zoo = ZOOS[name](name=name, **settings)
    reader = import_module(f"hiddenprobe.zoo.published.{zoo.reader}")
    files = [Location.of(folder / source.name) for source in zoo.files]
    survey = reader.survey(zoo, files, 5)
    findings = list(survey.tallies)
    for shard in survey.shards:
        findings += reader.read(zoo, files, shard)
    return [
        [finding for finding in findings if isinstance(finding, finding_type)]
        for finding_type in (ZooRecord, Reject, Tally)
    ]


def assert_as_expected(records, expected):
    assert sorted(record.model_id for record in records) == sorted(expected)
    for record in records:
        wanted = expected[record.model_id]
        assert (record.split, record.label, record.architecture) == (
            wanted.split,
            wanted.label,
            wanted.module.architecture,
        )
        np.testing.assert_array_equal(record.weights, wanted.module.flat(), strict=True)


@pytest.mark.parametrize(
    ("name", "options"),
    [
        *((name, {}) for name in PUBLISHED),
        ("cifar10-inr-aug", {"compression": "gz"}),
        ("mnist-cnn", {"epochs": (86, 0, 1)}),
        ("svhn-cnn", {"edit": lambda members: dict(reversed(members.items()))}),
    ],
)
def test_a_miniature_gives_its_networks_labels_and_splits(tmp_path, name, options):
    expected = miniatures.write(name, tmp_path, **options)
    records, rejects, _ = read(name, tmp_path)
    assert_as_expected(records, expected)
    assert not rejects


@pytest.mark.parametrize("threshold", [0.2, 0.8])
def test_each_threshold_has_its_own_split_and_oddities_are_counted(tmp_path, threshold):
    expected = miniatures.write("agnews-transformer", tmp_path, threshold=threshold)
    records, _, tallies = read("agnews-transformer", tmp_path, threshold=threshold)
    assert_as_expected(records, expected)
    assert min(record.label for record in records) == threshold
    assert records[0].extras["lr"] == 0.25
    assert Tally("oddities", "networks with further tensors, which are ignored") in tallies
    assert Tally("skipped", "a head of other than 4 classes") in tallies


@pytest.mark.parametrize("name", ["mnist-inr", "cifar10-inr", "cifar10-wp", "mnist-transformer"])
def test_bad_checkpoints_are_rejected_with_reasons_and_the_rest_are_kept(tmp_path, name, monkeypatch):
    expected = miniatures.write(name, tmp_path)
    cut, poisoned, huge = list(expected)[:3]

    def edit(members):
        state = torch.load(io.BytesIO(members[poisoned]), weights_only=False)
        next(iter(state.get("model", state).values())).view(-1)[0] = torch.nan
        return members | {cut: members[cut][:2000], poisoned: miniatures.saved(state), huge: bytes(2**21)}

    miniatures.write(name, tmp_path, edit=edit)
    sizes, inflate = [], archives.inflate
    monkeypatch.setattr(archives, "inflate", lambda *args: sizes.append(args[3]) or inflate(*args))
    records, rejects, _ = read(name, tmp_path, max_member_mb=1)

    assert {reject.model_id: reject.reason for reject in rejects} == {
        cut: "corrupt",
        poisoned: "not finite",
        huge: "too large",
    }
    assert_as_expected(
        records, {key: network for key, network in expected.items() if key not in (cut, poisoned, huge)}
    )
    assert 2**21 not in sizes


@pytest.mark.parametrize("name", ["mnist-inr", "cifar10-inr", "mnist-cnn"])
def test_an_archive_cut_short_is_named(tmp_path, name):
    miniatures.write(name, tmp_path)
    archive = tmp_path / ZOOS[name].files[0].name
    data = archive.read_bytes()
    for fraction in (0, 0.001, 0.5, 0.9):
        archive.write_bytes(data[: int(fraction * len(data))])
        with pytest.raises(InputError, match=archive.name):
            read(name, tmp_path)


def test_hostile_names_and_links_write_and_read_nothing_outside(tmp_path):
    folder = tmp_path / "a" / "b"
    expected = miniatures.write("cifar10-inr", folder, edit=lambda members: members | {"../../escaped": b"x"})
    link = tarfile.TarInfo("siren_cifar_wts/randinit_smaller_0s/net77.pth")
    link.type, link.linkname = tarfile.SYMTYPE, "../../siren_cifar_wts.tar"
    with tarfile.open(folder / "siren_cifar_wts.tar", "a") as archive:
        archive.addfile(link)
    records, rejects, _ = read("cifar10-inr", folder)
    assert_as_expected(records, expected)
    assert not rejects
    assert [path.name for path in tmp_path.rglob("*") if path.is_file()] == ["siren_cifar_wts.tar"]


@pytest.mark.parametrize(
    ("name", "content"),
    [("mnist-inr", '{"train": []}'), ("cifar10-wp", "{"), ("mnist-cnn", "1\nx"), ("thingi10k-sdf", "ID\n3")],
)
def test_a_wrong_split_file_is_named(tmp_path, name, content):
    miniatures.write(name, tmp_path)
    file = tmp_path / ZOOS[name].files[1].name
    file.write_text(content)
    with pytest.raises(InputError, match=file.name):
        read(name, tmp_path)


def test_shapes_are_labelled_by_category_grouped_by_design_and_rejected_one_by_one(tmp_path):
    def edit(members):
        return {name: data[:900] if name.endswith("/4_sf.h5") else data for name, data in members.items()}

    expected = miniatures.write("thingi10k-sdf", tmp_path, target="category", edit=edit)
    records, rejects, tallies = read("thingi10k-sdf", tmp_path, target="category")
    assert [reject.model_id for reject in rejects] == ["4_sf.h5"]
    assert_as_expected(records, {name: network for name, network in expected.items() if name != "4_sf.h5"})
    assert [record.group for record in records] == ["0", "0", "2"]
    assert Tally("skipped", "without a category", 12) in tallies
