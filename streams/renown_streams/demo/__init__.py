"""`renown demo`: a simulated marketplace through the updater's own code, with no services."""
