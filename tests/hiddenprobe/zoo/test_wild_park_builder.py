import numpy as np
import torch

from hiddenprobe.zoo.builders import wild_park
from hiddenprobe.zoo.builders.data import digits
from hiddenprobe.zoo.builders.settings import WildParkBuild
from tests.support.plain import PlainCnn

SETTINGS = WildParkBuild(name="build-wild-park", runs=10, steps=60, checkpoints=2)


def test_a_label_is_the_stored_networks_test_accuracy():
    data = digits()
    members = list(wild_park.train(SETTINGS, data, range(6)))
    for member in members:
        logits, _ = PlainCnn(member.architecture).load_flat(member.weights)(torch.tensor(2 * data.x_test - 1))
        assert abs((logits.argmax(1).numpy() == data.y_test).mean() - member.label) < 0.002
    assert len({member.model_id for member in members}) == 12
    assert len({member.architecture for member in members}) == 6
    assert max(member.label for member in members) > 0.2


def test_a_run_depends_on_its_number_and_not_on_its_shard():
    (*_, among_others), (*_, alone) = (
        wild_park.train(SETTINGS, digits(), runs) for runs in (range(3), range(2, 3))
    )
    np.testing.assert_array_equal(among_others.weights, alone.weights)
