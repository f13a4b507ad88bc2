"""`doctor`, and the flags that choose a device."""

import re

import pytest
import torch

from hiddenprobe.networks.families.mlp import FAMILY as MLPS
from hiddenprobe.networks.registry import families
from pipeline.cli import doctor
from tests.support.commands import hiddenprobe

ON_GPU = torch.cuda.is_available()


@pytest.fixture(autouse=True)
def _few_networks(monkeypatch):
    monkeypatch.setattr(doctor, "NETWORKS", 8)


def test_it_shows_the_versions_and_checks_every_family():
    out = hiddenprobe("doctor").out
    assert f"torch {torch.__version__.partition('+')[0]}" in out
    assert ("No GPU: PyTorch" in out) != ON_GPU
    for name, family in families().items():
        if family.has_lazy_weights:  # it has no fast path to check
            continue
        verdict = "needs a GPU" if family.has_gpu_kernels and not ON_GPU else "passed"
        assert re.search(rf"{name} +hiddenprobe +{verdict} +\d+\.\d\d", out), name


def test_a_failed_check_is_named_and_fails_the_command(monkeypatch):
    forward = MLPS.forward_resident
    monkeypatch.setattr(
        MLPS, "forward_resident", lambda *arguments: [2 * part for part in forward(*arguments)]
    )
    monkeypatch.setattr(doctor, "families", lambda: {"mlp": MLPS})
    result = hiddenprobe("doctor", expect=1)
    assert "FAILED" in result.out
    assert "mlp, hiddenprobe: The GPU's fast path is not used: its trace is off by 1 " in result.err


@pytest.mark.skipif(ON_GPU, reason="it needs a machine without a GPU")
@pytest.mark.parametrize(("device", "cause"), [("cuda", "PyTorch"), ("gpu", "unknown device 'gpu'")])
def test_predict_refuses_a_device_that_it_cannot_use(tmp_path, device, cause):
    error = hiddenprobe("predict", tmp_path, tmp_path, f"--device={device}", expect=2).err
    assert error.startswith(f"error: --device: {cause}")
