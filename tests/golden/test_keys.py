"""A download keeps the key that it had, so that no upgrade fetches a zoo again."""

import json

from pipeline.config.experiment import load
from pipeline.planning.plan import make_plan
from tests.golden.releases import RELEASES, unpack


def test_every_recorded_download_has_its_key(tmp_path):
    unpack(RELEASES[0] / "experiments.tar.xz", tmp_path)
    plans = json.loads((RELEASES[0] / "keys.json").read_text())
    downloads = {plan["experiment"]: plan["keys"]["fetch"] for plan in plans if "fetch" in plan["keys"]}
    assert len(downloads) >= 10
    for name, key in downloads.items():
        first = make_plan(load(str(tmp_path / f"{name}.yaml"))).nodes[0]
        assert (first.name, first.key) == ("fetch", key), name
