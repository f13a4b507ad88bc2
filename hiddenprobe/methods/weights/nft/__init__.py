"""Neural functional transformers."""
