"""Validation and normalization of field values, one column at a time."""
