"""The command line, experiment files, the planner and runner, the artifact store, and MLflow."""
