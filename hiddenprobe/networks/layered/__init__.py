"""What MLPs and CNNs share: a chain of layers, each with a weight and a bias."""
