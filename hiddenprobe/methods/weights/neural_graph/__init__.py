"""NG-GNN and NG-T, on the graph of neurons and weights."""
