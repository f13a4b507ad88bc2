"""The dynamic neural graph encoder (DNG-Encoder)."""
