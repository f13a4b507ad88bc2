"""LightGBM, XGBoost and the random forest."""
