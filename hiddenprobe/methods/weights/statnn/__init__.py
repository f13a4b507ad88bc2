"""StatNN, on statistics of the weights."""
