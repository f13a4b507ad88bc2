"""One module for each stage: its config, and the code that runs the library on an executor.

Importing a stage loads neither PyTorch nor Ray; running it does.
"""
