"""Read-only queries of a store, shared by the command line, the Python API and the HTTP API."""
