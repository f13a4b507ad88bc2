"""The commands of the README and the runbooks, run by bash as they stand, but on smaller zoos.

Their own modules follow the runbooks on backdoors, on adding a method and on clusters.
"""

import os
import re
import shutil
import string
import subprocess

import polars as pl
import pytest

from benchmarks.pages import write_sweep
from pipeline.cluster.connection import private_head_environment
from tests.support import miniatures
from tests.support.commands import BIN, REPOSITORY
from tests.support.manual import blocks_in

pytestmark = pytest.mark.slow

FOLLOWED_ELSEWHERE = {"detect-backdoors", "add-your-method", "run-on-a-cluster"}
# Each test here gives `run` and `status` the flags that make its experiment small.
SHRINK = """
hiddenprobe() {
  case $1 in
    run) command hiddenprobe "$@" --executor inline %(flags)s ;;
    status) command hiddenprobe "$@" %(flags)s ;;
    *) command hiddenprobe "$@" ;;
  esac
}
"""


def script_of(page):
    return "".join(blocks_in(page, "sh"))


def follow(script, folder, flags=""):
    """Run the script in a folder that has the examples, as a clone does. Return what it printed."""
    results = shutil.ignore_patterns("checkpoints", "incoming", "adapters", "variants", "runs")
    shutil.copytree(REPOSITORY / "examples", folder / "examples", ignore=results, dirs_exist_ok=True)
    environment = {"PATH": f"{BIN}:{os.environ['PATH']}", "PYTHONPATH": str(REPOSITORY), "COLUMNS": "200"}
    (folder / "home").mkdir(exist_ok=True)
    environment |= private_head_environment(folder / "home")  # for the example that starts Ray Tune
    done = subprocess.run(
        ["bash", "-ec", SHRINK % {"flags": flags} + script],
        cwd=folder,
        env=os.environ | environment,
        capture_output=True,
        text=True,
    )
    assert done.returncode == 0, done.stdout + done.stderr
    return done.stdout


def test_every_runbook_is_followed():
    followed = {name.removeprefix("test_").replace("_", "-") for name in globals()} | FOLLOWED_ELSEWHERE
    assert {page.stem for page in REPOSITORY.glob("runbooks/*.md")} <= followed


def test_readme(tmp_path):
    """All but `make`, whose quickstart test_install.py runs."""
    write_sweep(tmp_path, 40)
    (tmp_path / "sweep").rename(tmp_path / "runs")
    (tmp_path / "classes.csv").replace(tmp_path / "labels.csv")
    small = "--set zoo.runs=40 --set sweep=null --set seeds=0 --set 'methods={hiddenprobe: {size: small}}'"
    out = follow(re.sub(r"(?m)^make .*", "", script_of("README.md")), tmp_path, small)
    assert "may be best" in out
    assert pl.read_parquet(tmp_path / "comparison/networks.parquet")["family"].n_unique() == 10
    assert len(list(tmp_path.glob("runs/report/*/*/report.html"))) == 1


def test_pick_the_best_checkpoint(tmp_path):
    script = script_of("runbooks/pick-the-best-checkpoint.md").replace("sweep.py sweep", "sweep.py sweep 8")
    before, after = re.split(r"(?m)^(?=hiddenprobe rank.*--scores)", script)
    follow(before, tmp_path)
    worst = pl.read_csv(tmp_path / "ranking/ranking.csv")["file"][-1]
    (tmp_path / "scores.csv").write_text(f'file,accuracy\n"{worst}",1.0\n')
    assert "Kendall" in follow(after, tmp_path)
    assert pl.read_csv(tmp_path / "ranking/ranking.csv").filter(file=worst)["estimate"].item() == 1


def test_compare_checkpoints(tmp_path):
    out = follow(script_of("runbooks/compare-checkpoints.md"), tmp_path)
    assert "checkpoints/fine-tuned-0.pt is related to bases/parent-0.pt" in out
    assert "How far each layer of bases/parent-0.pt lies" in out


def test_score_lora_adapters(tmp_path):
    from transformers import BertTokenizer

    from tests.support import tiny_models

    base = tiny_models.new_model("BertModel", max_position_embeddings=256, vocab_size=64)
    base.save_pretrained(tmp_path / "base")
    letters = [*string.ascii_lowercase, *(f"##{letter}" for letter in string.ascii_lowercase)]
    words = ["[PAD]", "[UNK]", "[CLS]", "[SEP]", "[MASK]", *letters]
    BertTokenizer({word: index for index, word in enumerate(words)}).save_pretrained(tmp_path / "base")
    train = f"train_adapters.py adapters --count 16 --steps 3 --base {tmp_path}/base"
    script = script_of("runbooks/score-lora-adapters.md").replace("train_adapters.py adapters", train)
    follow(script, tmp_path, "--set seeds=0 --set train.epochs=1 --set probes.count=4")
    scores = pl.read_csv(tmp_path / "examples/lora/scores.csv")
    assert scores["prediction"].is_finite().sum() == 4


def test_rerun_and_recover(tmp_path):
    small = "--set zoo.runs=16 --set zoo.steps=12 --set 'methods={hiddenprobe-cached: {size: small}}'"
    out = follow(script_of("runbooks/rerun-and-recover.md"), tmp_path, small)
    assert out.count("build: done in") == 1
    assert out.count("trace: done in") == 4


def test_run_a_benchmark(tmp_path):
    """Every command reads the miniature, so none downloads."""
    miniatures.write("cifar10-wp", tmp_path / "downloads")
    small = "--set zoo.source=downloads --set zoo.verify=false --set train.epochs=1 --set probes.count=2"
    out = follow(script_of("runbooks/run-a-benchmark.md"), tmp_path, f"{small} --set seeds=0")
    assert "The zoo is not verified as the complete cifar10-wp" in out
