"""Neural functional networks, with NP or HNP layers."""
