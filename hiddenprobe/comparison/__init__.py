"""Similarity, outliers, lineage and timelines of networks, from two witnesses: weights and responses.

1. `observing` turns each source into a `Fingerprint` of its weights and, if it runs, its `Responses`.
2. `neighbours` measures the pairs that may be close, and `thresholds` says what strangers would get.
3. `lineage` draws the conclusions, `result.Comparison` holds them, and `tables` spells them out.

The package is not called `compare`, which would hide the function `hiddenprobe.compare`.
"""
