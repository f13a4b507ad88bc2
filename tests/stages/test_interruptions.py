"""An external failure, such as a lost worker, never becomes a trial's result."""

import pytest
import torch

from hiddenprobe.core.errors import RunError
from stages.executors.causes import failure_of
from tests.support.commands import extra_node

CPU, GPU, GIB = torch.device("cpu"), torch.device("cuda"), 2**30
READOUT = """import os, pathlib, signal
import torch
from torch import nn
import hiddenprobe

HERE = pathlib.Path(__file__).parent

class Readout(nn.Module):
    class Settings(hiddenprobe.ReadoutSettings):
        trouble: str = "none"

    def __init__(self, settings, shapes):
        super().__init__()
        self.trouble, self.steps, self.head = settings.trouble, 0, nn.Linear(shapes.outputs, shapes.targets)

    def forward(self, trace):
        self.steps += self.training
        if (HERE / "neighbour").exists() and self.trouble == "memory":
            raise torch.OutOfMemoryError("CUDA out of memory.")
        if (HERE / "pre-empting").exists() and self.trouble == "death" and self.steps == 2:
            with (HERE / "deaths").open("a") as file:
                file.write("x")
            os.kill(os.getpid(), signal.SIGKILL)
        return self.head(trace.output.mean(1))
"""


@pytest.mark.parametrize(("neighbour_bytes", "is_external"), [(0, False), (40 * GIB, True)])
def test_a_full_gpu_is_a_trials_own_fault_only_without_a_neighbour(monkeypatch, neighbour_bytes, is_external):
    monkeypatch.setattr(torch.cuda, "mem_get_info", lambda device: (GIB // 2, 80 * GIB))
    monkeypatch.setattr(torch.cuda, "memory_reserved", lambda device: 79 * GIB - neighbour_bytes)
    for error in (torch.OutOfMemoryError(), RuntimeError("CUDA error: CUBLAS_STATUS_ALLOC_FAILED")):
        assert failure_of(error, GPU).is_external == is_external


def test_divergence_and_more_memory_than_there_is_are_a_trials_own():
    with pytest.raises(RuntimeError) as raised:
        torch.empty(2**58)
    assert not failure_of(raised.value, CPU).is_external
    assert not failure_of(RunError("training diverged"), CPU).is_external


@pytest.mark.slow
def test_a_sweep_outlasts_pre_emption_and_waits_for_a_trial_that_a_neighbour_stopped(cluster, finished):
    (finished.folder / "troubled.py").write_text(READOUT)
    for name in ("neighbour", "pre-empting"):
        (finished.folder / name).touch()
    # An epoch is one step, and a worker is killed in its second.
    flags = ["--until=sweep", "methods={'troubled:Readout': {batch_size: 64}}"]
    flags += ["sweep={epochs: 5, space: {trouble: [memory, death, none]}}"]

    error = finished.run_on_ray(*flags, expect=1).err
    assert 'trial 0 {"trouble": "memory"} could not finish: OutOfMemoryError' in error
    assert (finished.folder / "deaths").read_text() == "x" * 4

    (finished.folder / "neighbour").unlink()
    assert "2 of 3 trials have already ended" in finished.run(*flags).out
    trials = finished.table("sweep troubled:Readout", *flags[1:])
    assert trials["state"].to_list() == ["finished"] * 3
    assert trials["score"].n_unique() == 1


@pytest.mark.skipif(torch.cuda.is_available(), reason="it needs a GPU that does not work")
def test_a_gpu_that_pytorch_cannot_use_stops_the_run_before_any_work(cluster, project, monkeypatch):
    monkeypatch.delenv("HIDDENPROBE_CPU_FALLBACK")
    with extra_node(cluster, num_cpus=1, num_gpus=1):
        error = project.run_on_ray(expect=1).err
    assert "Ray gave a worker" in error
    assert "NVIDIA's driver" in error
    assert not (project.root / "build").exists()
