"""The HTML, figures and CSV that reports share."""
