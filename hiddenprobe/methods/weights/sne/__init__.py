"""SNE: set-based neural network encoding."""
