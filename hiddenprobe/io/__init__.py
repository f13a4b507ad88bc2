"""From what a user names to networks in memory, without running pickled code. Loading starts here:

1. `find.find_networks` turns paths into `sources.Source`s: one for each checkpoint, with its own settings.
2. `read.read_networks` turns sources into `LoadedNetwork`s, or says why one is `Rejected`.
3. `batches.batch_of` stacks those, to be run.

Below them, `checkpoint` loads a single one: `formats` opens it, and `state_dicts` picks its tensors.
"""
