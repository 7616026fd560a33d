"""Streaming events through two updaters under injected faults, and checking every guarantee."""
