"""What trainers log beside their checkpoints. `layouts.py` is the way in, and each trainer has a module."""
