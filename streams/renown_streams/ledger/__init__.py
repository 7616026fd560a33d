"""The ledger stage: loading workers' ledgers, and resolving the versions of each task."""
