"""Where shards and fits run: in this process, or on Ray Data and Ray Train."""
