"""What stages share: their interface to the runner, and the means to run shards and fits."""
