"""How well `rank` orders sweeps on Fashion-MNIST."""
