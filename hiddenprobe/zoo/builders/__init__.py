"""Recipes that train small zoos on real data.

A recipe is a module with `EXTRAS`, its extra columns, and `train(settings, data, runs)`, which yields the
checkpoints of those runs. A run depends on the zoo's seed and its own number alone. Its group is a
word followed by that number.
"""
