"""How well `hiddenprobe.compare` finds relatives, outliers and jumps, where the answers are known."""
