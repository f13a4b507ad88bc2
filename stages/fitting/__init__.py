"""What the stages that train or score a predictor share."""
