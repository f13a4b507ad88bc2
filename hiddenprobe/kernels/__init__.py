"""Code that is tuned to a device. Each function gives what its plain PyTorch form would."""
