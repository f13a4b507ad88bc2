"""From whatever a checkpoint holds to one state dict: find it, and take the tensors that the user chose."""
