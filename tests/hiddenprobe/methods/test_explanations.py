"""Leaving out layers and probes, for every probing method on every family that it reads."""

import numpy as np
import pytest
import torch

from hiddenprobe.methods.registry import METHODS
from hiddenprobe.methods.settings import ProbingSettings
from hiddenprobe.predictor.explanation import explanation_of, leave_out
from hiddenprobe.predictor.model import Predictor
from hiddenprobe.predictor.typical import TypicalTrace
from tests.hiddenprobe.methods.test_model import CASES, INFOS, ZOOS, small
from tests.support.zoos import batch_of

PROBING_CASES = [(name, zoo_name) for name, zoo_name in CASES if issubclass(METHODS[name], ProbingSettings)]


@pytest.mark.parametrize(("name", "zoo_name"), PROBING_CASES)
@torch.no_grad()
def test_a_network_differs_from_the_typical_one_unless_it_is_that_one(name, zoo_name):
    torch.manual_seed(0)
    zoo, batch = INFOS[zoo_name], batch_of(ZOOS[zoo_name]).to(torch.float32)
    predictor = Predictor(small(name, zoo), zoo).eval()
    for parameter in predictor.parameters():  # some start at zero, and pass nothing on until they are trained
        parameter += 0.02 * torch.randn_like(parameter)
    first = batch_of(ZOOS[zoo_name][:1]).to(torch.float32)
    trace = predictor.model.to_input(first)
    predictor.typical = TypicalTrace(trace.output[0], trace.hidden[0], trace.layer[0])
    explanation = explanation_of(predictor, leave_out(predictor, batch))

    assert explanation.layers.shape == (3, len(explanation.layer_names))
    assert (len(explanation.layer_names) > 1) == name.startswith("hiddenprobe")
    for effects in (explanation.layers, explanation.probes):
        np.testing.assert_allclose(effects[0], 0, atol=1e-3)  # typical responses are kept in float16
        assert np.isfinite(effects).all()
        assert effects[1:].any(0).all()
