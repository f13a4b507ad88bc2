"""One module per stage: its config, and the Ray code around the library.

Importing a stage loads neither PyTorch nor Ray; running it does.
"""
