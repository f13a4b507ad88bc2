"""The `recover` command."""

import re

import numpy as np
import polars as pl
import pytest
import torch
from PIL import Image
from torch import nn

from stages import figures
from tests.support.commands import REPOSITORY, hiddenprobe
from tests.support.manual import blocks_in
from tests.support.models import mlp


def errors_in(text):
    return [float(error) for error in re.findall(r"^ *\d +\d+ of \d+ +\S+ +(\S+) *$", text, re.MULTILINE)]


@pytest.mark.parametrize(
    ("activation", "name", "theorem_2", "site"),
    [
        (nn.Tanh, "tanh", "yes", "activations on 7"),
        (nn.GELU, "gelu", "no: it has gelu", "pre-activations on 7"),
    ],
)
def test_a_checkpoint_gets_its_counts_and_is_recovered(tmp_path, activation, name, theorem_2, site):
    torch.manual_seed(0)
    torch.save(mlp(4, 6, 5, 2, activation=activation).state_dict(), file := tmp_path / "a.pt")
    out = hiddenprobe("recover", file, f"--set=activation={name}").out
    assert re.search(r"1 +outputs +155 +analytic +yes", out)
    assert re.search(rf"2 +hidden +7 .*{theorem_2}", out)
    assert f"recovered from the {site} probes" in out
    assert len(errors_in(out)) == 3
    assert max(errors_in(out)) < 1e-8
    hidden, outputs = map(float, re.search(r"3\]: (\S+); fitted to the outputs alone, (\S+)\.", out).groups())
    assert hidden < 1e-15 < 1e-5 < outputs
    assert (
        "too few probes"
        in hiddenprobe("recover", file, f"--set=activation={name}", "--probes=6", expect=2).out
    )
    assert "do not say its activation" in hiddenprobe("recover", file, expect=2).err


def test_a_zoo_gets_the_range_of_its_counts(unbroken):
    out = hiddenprobe("recover", unbroken.paths()["build"]).out
    assert re.search(r"1 +outputs +[\d,]+ to [\d,]+ +analytic +for \d+ of 32", out)
    assert "no algorithm for this family" in out


@pytest.mark.slow
def test_the_figures_are_drawn_from_ray_tasks(cluster, tmp_path, monkeypatch):
    few = {"tanh": (4, 8), "relu": (64,), "attention": (5,)}
    for name, counts in few.items():
        monkeypatch.setitem(figures.FIGURES, name, figures.FIGURES[name]._replace(counts=counts))
    out = hiddenprobe("recover", "--figures", tmp_path, "--seeds=1").out
    assert re.search(r"tanh MLP +hidden +8 +8", out)
    assert re.search(r"tanh MLP +outputs +never +never", out)
    assert len(pl.read_parquet(tmp_path / "errors.parquet")) == 8
    for number in (4, 5, 6):
        pixels = np.array(Image.open(tmp_path / f"figure-{number}.png").convert("RGB"), int)
        above_legend = pixels[: len(pixels) * 4 // 5]
        red, blue = above_legend[..., 0], above_legend[..., 2]
        assert (blue - red > 40).any(), "hidden responses are not drawn"
        assert (red - blue > 40).any(), "outputs alone are not drawn"


def test_the_examples_in_the_docs_run():
    import hiddenprobe.recovery

    text, names = (REPOSITORY / "docs/guide/recover-weights.md").read_text(), {}
    for block in blocks_in("docs/guide/recover-weights.md", "python"):
        exec(block, names)
    assert names["found"].reports[0].rank == 4
    assert [name for name in hiddenprobe.recovery.__all__ if f"`{name}" not in text] == []
