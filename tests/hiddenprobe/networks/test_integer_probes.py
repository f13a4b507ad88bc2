"""A user's own model that reads token ids."""

import numpy as np
import pytest
import torch
from torch import nn

import hiddenprobe

ARCHITECTURE = {"family": "module", "input_shape": [5]}


def reader():
    return nn.Sequential(nn.Embedding(30, 4), nn.Flatten(), nn.Linear(20, 2))


class Hashed(nn.Linear):
    def forward(self, ids):
        return super().forward((ids % 7).float())


def test_trace_keeps_integers_and_casts_them_only_for_a_model_that_needs_floats():
    for model, ids in [
        (reader(), torch.randint(30, (6, 5), dtype=torch.int32)),
        (Hashed(5, 2), 2**40 + torch.arange(30).view(6, 5)),  # which float32 would round
        (nn.Linear(5, 2), torch.arange(30, dtype=torch.uint8).view(6, 5)),
    ]:
        wanted = model(ids.float() if type(model) is nn.Linear else ids)
        torch.testing.assert_close(hiddenprobe.trace(model, ids.numpy()).output[0], wanted)


@pytest.mark.filterwarnings("ignore:.*lies far outside")
def test_a_zoo_gets_random_ids_or_the_users_own(tmp_path):
    models, ids = [reader() for _ in range(8)], np.arange(30).reshape(6, 5)
    arguments = models, range(8), ARCHITECTURE | {"factory": reader}
    with pytest.warns(UserWarning, match="takes integers, so its probes stay as they start"):
        joint = hiddenprobe.fit(*arguments, size="small", epochs=1)
    assert set(joint.probes["input"].ravel()) <= set(range(30))
    assert len(np.unique(joint.probes["input"])) > 20

    cached = hiddenprobe.fit(*arguments, method="hiddenprobe-cached", probes=ids, size="small", epochs=1)
    for predictor in (joint, cached):
        predictor.save(tmp_path)
        assert hiddenprobe.load_predictor(tmp_path, factory=reader)(models[0]) == predictor(models[0])
    np.testing.assert_array_equal(cached.probes["input"], ids, strict=True)
    with pytest.raises(hiddenprobe.InputError, match="whole numbers from 0 to 29"):
        hiddenprobe.fit(*arguments, method="hiddenprobe-cached", probes=ids + 1)
