"""Starting or joining a Ray cluster, and checking it before any work."""
