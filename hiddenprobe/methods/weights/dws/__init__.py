"""Deep weight space networks (DWSNets)."""
