"""What lies in a folder: checkpoints, the files that are parts of them, and files that hold no network."""
