"""An MLP on all the weights."""
