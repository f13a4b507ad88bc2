"""A fitted model: its files, its range check, and the one path from networks to predictions."""
