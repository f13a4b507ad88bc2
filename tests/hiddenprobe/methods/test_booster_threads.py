"""On macOS, LightGBM and XGBoost crash beside PyTorch if they start a thread."""

import json
import os
import subprocess
import sys

# OpenMP keeps the threads that it starts, so a new process can count them afterwards.
COUNT_THREADS = """
import json, platform, sys
import lightgbm, numpy as np, psutil, xgboost
from hiddenprobe.methods.spec import resolve_method
from hiddenprobe.methods.weights.trees import boosters

features = np.random.default_rng(0).normal(size=(6000, 8)).astype(np.float32)
started = {}
for system in sys.argv[1:]:
    platform.system = lambda: system
    for method in ("lightgbm", "random-forest", "xgboost"):
        settings = resolve_method(method, {"size": "small", "rounds": 2}).settings
        before = psutil.Process().num_threads()
        numbers, classes = features[:, 0], np.digitize(features[:, 0], [-1, 1])
        for objective, targets, labels in (("squared_error", 1, numbers), ("cross_entropy", 3, classes)):
            train, val = (features[:3000], labels[:3000]), (features[3000:], labels[3000:])
            boosters.grow(settings, boosters.Problem(train, val, objective, targets, seed=0, threads=2))
        started[f"{method} on {system}"] = psutil.Process().num_threads() - before
print(json.dumps(started))
"""


def test_trees_start_no_thread_on_macos_and_still_do_elsewhere():
    systems = ["Darwin"] if sys.platform == "darwin" else ["Darwin", "Linux"]
    result = subprocess.run(
        [sys.executable, "-c", COUNT_THREADS, *systems],
        env=os.environ | {"OMP_NUM_THREADS": "2", "OMP_WAIT_POLICY": "passive"},
        capture_output=True,
        text=True,
    )
    assert result.returncode == 0, result.stderr
    started = json.loads(result.stdout)
    on_macos = {name: count for name, count in started.items() if name.endswith("Darwin")}
    assert on_macos == {"lightgbm on Darwin": 0, "random-forest on Darwin": 0, "xgboost on Darwin": 0}
    if "Linux" in systems:
        assert started["lightgbm on Linux"] > 0
