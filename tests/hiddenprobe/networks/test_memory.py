"""Large maps, many outputs and wide layers are worked through in chunks, which change no number."""

import numpy as np
import pytest
import torch

import hiddenprobe
from hiddenprobe.comparison import responses, signatures
from hiddenprobe.methods.probing.hiddenprobe import kernel
from hiddenprobe.networks import forward
from hiddenprobe.networks.capture import Capture
from hiddenprobe.networks.registry import get_family
from tests.support.models import mlp
from tests.support.zoos import batch_of, random_cnns

TANH = {"family": "mlp", "activation": "tanh"}


@pytest.mark.parametrize("limit", ["MAX_RUN_BYTES", "MAX_KEPT_BYTES"])
def test_cnns_run_on_a_few_probes_at_a_time_give_the_same_trace_and_gradient(monkeypatch, limit):
    networks = batch_of(random_cnns(0, 4))
    images = torch.rand(6, *networks.architectures[0].input_shape, dtype=torch.float64, requires_grad=True)

    def traced():
        result = forward.trace(networks, {"input": images}, Capture())
        return (
            result.output,
            result.hidden,
            torch.autograd.grad(result.output.sum() + result.hidden.sum(), images),
        )

    whole, sizes, family = traced(), set(), type(get_family("cnn"))
    run = family.forward_batch
    monkeypatch.setattr(forward, limit, 1)
    monkeypatch.setattr(forward, "CHUNK_BYTES", 1)
    monkeypatch.setattr(
        family,
        "forward_batch",
        lambda *given: sizes.add((len(given[1]), len(given[2]["input"]))) or run(*given),
    )
    torch.testing.assert_close(traced(), whole)
    assert sizes == {(1, 1)}


def test_many_outputs_are_summarised_in_chunks_and_sampled_for_the_neural_head(monkeypatch, tmp_path):
    networks = [mlp(4, 4, 3000) for _ in range(6)]

    def fit(**settings):
        return hiddenprobe.fit(networks, range(6), TANH, probes=8, **settings)

    whole = fit().predict(networks).values
    monkeypatch.setattr(kernel, "CHUNK_NUMBERS", 1)
    np.testing.assert_allclose(fit().predict(networks).values, whole, atol=1e-4)
    fit(head="neural", width=4, epochs=1).save(tmp_path)
    first_layer = hiddenprobe.load_predictor(tmp_path)._predictor.model.readout.outputs[0]
    assert 20_000 < first_layer.in_features <= 32_768 < 2 * 8 * 3000


def test_wide_layers_are_compared_in_chunks_up_to_a_stated_limit(monkeypatch):
    torch.manual_seed(0)
    networks = [mlp(6, width, 2) for width in (40, 40, 25)]
    whole = hiddenprobe.compare(networks, TANH).pairs
    monkeypatch.setattr(signatures, "MAX_CORRELATIONS", 300)
    chunked = hiddenprobe.compare(networks, TANH).pairs
    for name in ("cka", "unit_correlation", "kinship"):
        np.testing.assert_allclose(chunked[name], whole[name], atol=1e-5)
    monkeypatch.setattr(responses, "MAX_WIDTH", 39)
    with pytest.warns(UserWarning, match=r"weights alone.*a layer of 40 units.*the limit is 39"):
        hiddenprobe.compare(networks, TANH)
