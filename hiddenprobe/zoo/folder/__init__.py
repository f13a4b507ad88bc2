"""A user's own zoo: a folder of checkpoints, and a table of their labels."""
