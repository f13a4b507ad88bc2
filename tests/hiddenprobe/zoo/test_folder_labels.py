"""Tables of labels, the way people save them."""

import io
import json
import os
from collections import Counter

import numpy as np
import openpyxl
import pyarrow as pa
import pyarrow.parquet as pq
import pytest

from hiddenprobe.core.errors import InputError
from hiddenprobe.core.settings import parse
from hiddenprobe.zoo.folder.index import index_folder
from hiddenprobe.zoo.folder.settings import FolderZoo
from hiddenprobe.zoo.splits import split_groups, split_zoo

CLEAN = "file,accuracy,split\na.pt,0.935,train\nb.pt,0.5,val\nrun 1/é.pt,0.07,test\n"
EXPECTED = [("a.pt", 0.935, "train"), ("b.pt", 0.5, "val"), ("run 1/é.pt", 0.07, "test")]
RECORDS = [dict(zip(("File", " accuracy", "split"), row, strict=True)) for row in EXPECTED]


@pytest.fixture
def index_labels(tmp_path):
    (tmp_path / "zoo/run 1").mkdir(parents=True)
    for name, _, _ in EXPECTED:
        (tmp_path / "zoo" / name).touch()

    def index_labels(content, **settings):
        (tmp_path / "labels").write_bytes(content.encode() if isinstance(content, str) else content)
        zoo = {"name": "folder", "source": "zoo", "labels": "labels", "target": "accuracy"}
        zoo["architecture"] = {"family": "mlp", "activation": "tanh"}
        return index_folder(parse(FolderZoo, zoo | settings, base=tmp_path))

    return index_labels


def parquet():
    pq.write_table(pa.Table.from_pylist(RECORDS), sink := pa.BufferOutputStream())
    return sink.getvalue().to_pybytes()


def workbook(*rows, more_sheets=()):
    book = openpyxl.Workbook()
    for row in rows:
        book.active.append(row)
    for name in more_sheets:
        book.active = book.create_sheet(name)  # the sheet that was open is not the one that counts
    book.save(buffer := io.BytesIO())
    return buffer.getvalue()


FORMATS = {
    "clean": CLEAN,
    "byte-order mark": "\ufeff" + CLEAN,
    "CRLF": CLEAN.replace("\n", "\r\n"),
    "CR": CLEAN.replace("\n", "\r"),
    "UTF-16 with tabs": CLEAN.replace(",", "\t").encode("utf-16"),
    "Windows-1252": CLEAN.encode("cp1252"),
    "decomposed accents": CLEAN.replace("é", "e\u0301"),
    "decimal commas": "sep=;\n" + CLEAN.replace(",", ";").replace("0.", "0,"),
    "quoted decimal commas": CLEAN.replace("0.935", '"0,935"')
    .replace("0.5", '"0,5"')
    .replace("0.07", '"7,0E-2"'),
    "percent": CLEAN.replace("0.935", "93.5%").replace("0.5", "50 %").replace("0.07", "7%"),
    "empty rows and columns": CLEAN.replace("\n", ",,\n\n,,,,\n"),
    "title": "Runs; December, by file\n\naccuracy,,\n" + CLEAN,
    "header": CLEAN.replace("file,accuracy,split", " FILE , Accuracy\u00a0,Split "),
    "spaces and words": CLEAN.replace(",", " , ").replace("val", "Validation"),
    "paths": CLEAN.replace("/", "\\").replace("a.pt", ".\\a.pt"),
    "joined files": CLEAN.replace("b.pt", "file,accuracy,split\nb.pt"),
    "JSON Lines": "\ufeff" + "\r\n\r\n".join(map(json.dumps, RECORDS)),
    "Parquet": parquet(),
    "workbook": workbook(("file", "accuracy", "split"), *EXPECTED),
    "workbook with a title, gaps and numbers as text": workbook(
        ["Runs", 2026],
        [],
        [None, "File", "Accuracy ", "split"],
        [],
        *([None, *map(str, row)] for row in EXPECTED),
    ),
}


@pytest.mark.parametrize("way", FORMATS)
def test_each_way_of_saving_gives_the_clean_files_result(index_labels, way):
    index = index_labels(FORMATS[way])
    assert [(entry.name, entry.label, entry.split) for entry in index.labels.rows] == EXPECTED
    assert (index.labels.task.classes, index.log.warnings()) == (None, [])


def with_labels(*cells, delimiter=","):
    return "\n".join(
        delimiter.join(row)
        for row in [("file", "accuracy"), *zip((name for name, _, _ in EXPECTED), cells, strict=True)]
    )


@pytest.mark.parametrize(
    ("content", "message"),
    [
        (with_labels('"1,234"', "5", "6"), "line 2.*may be 1234 or 1.234. Set zoo.decimal"),
        (with_labels("7", "1.234", "6", delimiter=";"), "line 3.*may be 1.234 or 1234"),
        (with_labels("0.5", "0,25", "0.1", delimiter=";"), "line 3.*another decimal mark"),
        (with_labels("0,5", "0", "1"), "line 2: it has more cells"),
        (with_labels("93%", "95", "90%"), "line 3.*lacks the percent sign"),
        (with_labels("0.5", "O.7", "0.1"), "line 3.*'O.7' is not a number, though others are"),
        (with_labels("Clean", "clean", "bad"), "differ only in letter case"),
        (with_labels("a", "a", "a"), "2 to 1,000 classes"),
        (with_labels("", "n/a", "NaN"), "no checkpoint has a value"),
        (CLEAN + "a.pt,0.1,train\n", "line 5: 'a.pt' is listed twice"),
        (CLEAN.replace("val", "vall"), "line 3: unknown split 'vall'"),
        (CLEAN.replace("accuracy", "acuracy"), "unknown column 'accuracy'. Did you mean 'acuracy'"),
        (CLEAN.replace("split", "Accuracy"), "2 columns called 'accuracy'"),
        (CLEAN.replace(".pt", ""), "names no checkpoint.*It has 'a.pt', and the table 'a'"),
        ("file,accuracy\n../labels,1", "names no checkpoint"),
        ("file,accuracy,activation\na.pt,1,softsign", "line 2: activation"),
        ('{"file": "a.pt",\n"accuracy": 1}', "line 1: JSON Lines"),
        (b"PK\3\4", "workbook"),
        (workbook(["notes"], more_sheets=["labels"]), "only its first sheet is read"),
        ('{"file": "a.pt", "accuracy": [0.25, 0.47]}', "line 1: the accuracy holds several values"),
        ("", "it is empty"),
    ],
)
def test_an_ambiguous_or_wrong_table_gets_its_cause(index_labels, content, message):
    with pytest.raises(InputError, match=message):
        index_labels(content)


@pytest.mark.parametrize(
    ("cells", "settings", "classes", "labels"),
    [
        (('"1,234"', "5", "\u22126"), {"decimal": "."}, None, [1234, 5, -6]),
        (("TRUE", "false", "True"), {}, ("false", "true"), [1, 0, 1]),
        (("none", "patch", "blend"), {}, ("blend", "none", "patch"), [1, 2, 0]),
        (("caf\u00e9", "cafe\u0301", "tea"), {}, ("caf\u00e9", "tea"), [0, 0, 1]),
        (("10", "9.0", "9"), {"task": "classification"}, ("9", "10"), [1, 0, 0]),
    ],
)
def test_a_target_is_numbers_or_classes(index_labels, cells, settings, classes, labels):
    index = index_labels(with_labels(*cells), **settings)
    assert (index.labels.task.classes, [entry.label for entry in index.labels.rows]) == (classes, labels)
    drawn = split_zoo(index.labels, index.zoo.shares, 0)
    assert sorted(entry.split for entry in drawn.rows) == ["test", "train", "val"]


def unlabelled(index):
    return [source.name for source in index.sources if source.name not in index.labels.by_name]


def test_what_does_not_match_is_named(index_labels):
    content = CLEAN.replace("0.5", "n/a") + "gone.pt,0.2,train\na.pt,93.5%,train\nTotal,lots,\n"
    index = index_labels(content)
    assert index.log.warnings() == [
        "Labels without a file (2): gone.pt, Total.",
        "Duplicate rows, taken once (1): a.pt.",
    ]
    assert unlabelled(index) == ["b.pt"]


@pytest.mark.parametrize("missing", ["N/A", "?", "NA", "null", "-", "#N/A"])
def test_a_missing_class_is_left_out_and_named(index_labels, missing):
    index = index_labels(f"file,accuracy,split\na.pt,clean,train\nb.pt,{missing},train\nrun 1/é.pt,bad,test")
    assert (index.labels.task.classes, unlabelled(index)) == (("bad", "clean"), ["b.pt"])


def test_a_group_is_one_however_its_accent_is_encoded(index_labels):
    index = index_labels("file,accuracy,group\na.pt,1,\u00e9\nb.pt,2,e\u0301\nrun 1/é.pt,3,x", test_share=0)
    assert [entry.group for entry in index.labels.rows] == ["\u00e9", "\u00e9", "x"]


def test_a_workbook_gives_the_entries_of_its_csv_and_names_its_other_sheets(index_labels):
    rows = [("file", "accuracy", "group", "lr", "kind"), ("a.pt", 1, 7, 0.001, "x"), ("b.pt", 0.5, 8, 1, "y")]
    rows += [("run 1/é.pt", "#N/A", 9, 2, "z")]
    expected = index_labels("\n".join(",".join(map(str, row)) for row in rows), test_share=0)
    index = index_labels(workbook(*rows, more_sheets=["plots"]), test_share=0)
    assert index.labels.rows == expected.labels.rows
    assert index.log.warnings() == [
        *expected.log.warnings(),
        "Sheets skipped, since only a workbook's first is read (1): plots.",
    ]


def test_what_else_lies_in_the_folder_is_named(index_labels, tmp_path):
    for name in (
        ".ipynb_checkpoints/a.pt",
        "model.bak",
        "named.bin",
        "optimizer.pt",
        os.fsdecode(b"caf\xe9.pt"),
    ):
        (tmp_path / "zoo" / name).parent.mkdir(exist_ok=True)
        (tmp_path / "zoo" / name).touch()
    index = index_labels(CLEAN + "named.bin,1,train")
    assert unlabelled(index) == ["caf\\xe9.pt", "optimizer.pt"]
    assert index.log.warnings() == [
        "Hidden files and folders skipped (1): .ipynb_checkpoints.",
        "Files skipped, since they do not end as a checkpoint does (1): model.bak.",
    ]


def test_a_column_overrides_the_architecture_and_the_others_are_kept(index_labels):
    content = "file;accuracy;Activation;frequency;label;lr\na.pt;1;LeakyReLU;;x;0,1\n"
    content += "b.pt;2;sine, relu;2,5;y;\nrun 1/é.pt;3"
    index = index_labels(content)
    assert [source.settings for source in index.sources] == [
        {"activation": ["leaky_relu"]},
        {"activation": ["sine", "relu"], "frequency": 2.5},
        {},
    ]
    entries = index.labels.rows
    assert (entries[0].extras["source_label"], entries[0].extras["lr"]) == ("x", 0.1)
    with pytest.raises(InputError, match=r"é.pt has no activation.*zoo.architecture.activation"):
        index_labels(content, architecture={"family": "mlp"})


@pytest.mark.parametrize("labelled_by_class", [True, False])
def test_a_split_is_by_group_seeded_stratified_and_free_of_the_rows_order(labelled_by_class):
    rng, fractions = np.random.default_rng(0), {"train": 0.7, "val": 0.15, "test": 0.15}
    label_of = {f"g{index}": float(index < 20) if labelled_by_class else rng.random() for index in range(200)}
    groups = [*label_of] * 3

    def split(rows, seed):
        return split_groups(rows, [label_of[group] for group in rows], labelled_by_class, fractions, seed)

    split_of = split(groups, 0)
    assert split_of == split(rng.permutation(groups).tolist(), 0) != split(groups, 1)
    assert Counter(split_of.values()) == {"train": 140, "val": 30, "test": 30}
    for name in fractions:
        split_mean = np.mean([label_of[group] for group in split_of if split_of[group] == name])
        assert split_mean == pytest.approx(np.mean(list(label_of.values())), abs=0.02)
