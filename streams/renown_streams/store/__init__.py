"""Worker state storage on Redis, Redis Cluster or SQLite, behind one atomic commit."""
