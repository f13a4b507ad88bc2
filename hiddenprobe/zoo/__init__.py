"""Zoo tables, and the readers and builders that fill them."""
