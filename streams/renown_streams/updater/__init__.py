"""The live updater: consuming input topics, committing to the store and publishing changes."""
