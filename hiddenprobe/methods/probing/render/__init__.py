"""The baseline that draws an INR's picture."""
