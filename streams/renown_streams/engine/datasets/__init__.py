"""Logs and stores as data sets for fitting, evaluation, prediction and export."""
