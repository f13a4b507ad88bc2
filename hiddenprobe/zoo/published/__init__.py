"""The published zoos: where they are, and a reader for each format.

A reader is a module with `EXTRAS`, its extra columns, and two functions. `survey(settings, files,
shard_size)` cuts the work into shards of about that many networks, and `read(settings, files, shard)` yields
the networks, rejects and tallies of one shard.
"""
