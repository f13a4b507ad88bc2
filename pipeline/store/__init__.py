"""The root: its artifacts, their state, and who is working on them."""
