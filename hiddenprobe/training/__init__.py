"""The one training loop, with its data, its optimiser and its state file."""
