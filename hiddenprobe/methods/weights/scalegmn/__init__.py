"""Scale equivariant graph metanetworks (ScaleGMN)."""
