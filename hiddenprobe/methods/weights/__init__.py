"""Methods that read weights, one to a module, and the parts that they share."""
