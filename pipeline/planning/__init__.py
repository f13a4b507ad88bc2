"""From an experiment to the artifacts that it needs, and their keys."""
