"""The paper's eleven zoos: where they are, and a reader for each format.

A reader is a module with `EXTRAS`, its further columns, and two functions. `survey(settings, files, size)`
cuts the work into slices of about `size` networks; `read(settings, files, piece)` yields what one holds.
"""
