"""The scoring stage: running the model over workers' tasks. It writes nothing to the store."""
