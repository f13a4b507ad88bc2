"""How well `hiddenprobe.compare` finds parents and outliers, in zoos whose answers are known."""
