"""Synthetic marketplaces whose true quality is known."""
