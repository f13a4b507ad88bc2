"""A label table is decoded exactly or refused by name, and never misread."""

import random

import pytest

from hiddenprobe.core.errors import InputError
from hiddenprobe.io.tables.label_tables import read_label_table

WESTERN = ["a", "é", "café", "Müller", "€5", "ÅÄÖ", "µ±", "“best”"]
WORLDWIDE = [*WESTERN, "模型", "実験一", "한국어", "модель", "😀", "é模🚀"]
# The codec, and whether the file begins with a byte-order mark.
READABLE = [("utf-8", False), ("utf-8", True), ("utf-16-le", True), ("utf-16-be", True), ("cp1252", False)]
REFUSAL = r"labels\.csv is not text in UTF-8, Windows-1252, or UTF-16 with a byte-order mark"


@pytest.fixture
def read_names(tmp_path):
    def read_names(data):
        (tmp_path / "labels.csv").write_bytes(data)
        return [row["file"] for row in read_label_table(tmp_path / "labels.csv", ["file"]).rows.values()]

    return read_names


def encode(text, codec, has_mark):
    return (f"\ufeff{text}" if has_mark else text).encode(codec)


def short_tables(words):
    """Yield seeded tables of one to three rows, each with the file names that it lists."""
    rng = random.Random(0)
    for _ in range(150):
        names = [f"{rng.choice(words)}{row}.pt" for row in range(rng.randint(1, 3))]
        delimiter, newline = rng.choice(",;\t|"), rng.choice(["\n", "\r\n"])
        lines = [f"file{delimiter}{rng.choice(words)}"]
        lines += [f"{name}{delimiter}{rng.randrange(1000)}" for name in names]
        if rng.random() < 0.3:
            lines.insert(0, rng.choice(words))  # a title
        yield newline.join(lines) + rng.choice(["", newline]), names


@pytest.mark.parametrize(("codec", "has_mark"), READABLE)
def test_short_tables_are_read_exactly(read_names, codec, has_mark):
    parities = set()
    for text, names in short_tables(WESTERN if codec == "cp1252" else WORLDWIDE):
        data = encode(text, codec, has_mark)
        parities.add(len(data) % 2)
        assert read_names(data) == names
    assert parities == ({0} if "16" in codec else {0, 1})  # an even length is also valid UTF-16


@pytest.mark.parametrize(("codec", "has_mark"), READABLE)
@pytest.mark.parametrize("name_length", [10, 10_000])  # from 10 MB, charset-normalizer decodes lazily
def test_one_accent_far_down_a_large_table_is_read_exactly(read_names, codec, has_mark, name_length):
    names = [f"{row:0{name_length}d}.pt" for row in range(1100)]
    names[1037] = "café.pt"
    text = "file,accuracy\n" + "".join(f"{name},0.5\n" for name in names)
    assert read_names(encode(text, codec, has_mark)) == names


@pytest.mark.parametrize("codec", ["utf-16-le", "utf-16-be"])
def test_utf_16_without_a_byte_order_mark_is_refused(read_names, codec):
    for text, _ in short_tables(WORLDWIDE):
        with pytest.raises(InputError, match=REFUSAL):
            read_names(text.encode(codec))


@pytest.mark.parametrize(
    "data",
    [
        pytest.param(b"file\n\x81.pt", id="a byte that Windows-1252 lacks"),
        pytest.param("file\na.pt".encode("utf-16")[:-1], id="UTF-16 cut short"),
        pytest.param("file\na.pt".encode("utf-32"), id="UTF-32"),
    ],
)
def test_other_bytes_are_refused(read_names, data):
    with pytest.raises(InputError, match=REFUSAL):
        read_names(data)


def test_text_that_names_an_encoding_does_not_choose_it(read_names):
    assert read_names("encoding: cp1252\nfile,accuracy\né.pt,1".encode()) == ["é.pt"]
