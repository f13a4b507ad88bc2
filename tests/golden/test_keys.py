"""The same settings give the keys that they gave, so an upgrade redoes nothing."""

import json

from tests.golden.record import keys_of
from tests.golden.releases import unpack


def test_every_recorded_plan_has_its_keys(release, tmp_path):
    unpack(release / "experiments.tar.xz", tmp_path)
    plans = json.loads((release / "keys.json").read_text())
    assert len(plans) >= 30
    for plan in plans:
        file = str(tmp_path / f"{plan['experiment']}.yaml")
        assert keys_of(file, [*plan["overrides"], "defaults=1"]) == plan["keys"], plan["experiment"]
