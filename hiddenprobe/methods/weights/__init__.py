"""Methods that read weights, and the layers that they share."""
