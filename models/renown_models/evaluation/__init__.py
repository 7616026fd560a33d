"""Backtests of Renown's models and their alternatives. The entry point is in `study`."""
