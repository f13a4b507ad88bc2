"""What stages share: their contract with the runner, and the two ways they use Ray."""
