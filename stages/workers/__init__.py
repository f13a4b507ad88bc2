"""Where work runs: the interface of executors, and a worker's resources, device and loaded data."""
