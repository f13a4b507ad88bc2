"""Which networks are best, from their outputs on a few inputs, and from any scores that are known."""
