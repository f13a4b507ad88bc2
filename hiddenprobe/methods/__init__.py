"""HiddenProbe's readouts and the baselines, behind the interface in `base`.

Each is a package, with `settings`, which planning imports, and `model`, which needs PyTorch.
"""
