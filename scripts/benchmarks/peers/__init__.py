"""The updater's job on other stream processors, without a ledger or deduplication."""
