"""What the runner gives a stage and gets back: a job, its files, its summary, and its shards."""
