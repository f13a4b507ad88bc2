"""The one training loop, its data and metrics, and the saved predictor."""
