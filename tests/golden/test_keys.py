"""The same settings give the keys that they gave, so an upgrade redoes nothing."""

import json

from tests.golden.record import keys_of


def test_every_recorded_plan_has_its_keys(release):
    plans = json.loads((release / "keys.json").read_text())
    assert len(plans) >= 30
    for plan in plans:
        assert keys_of(plan["experiment"], plan["overrides"]) == plan["keys"], plan["experiment"]
