"""Similarity, outliers and lineage of networks, from their traces alone.

The package is not called `compare`, which would hide the function `hiddenprobe.compare`.
"""
