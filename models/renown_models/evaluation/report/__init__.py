"""Rendering of an evaluation: a verdict, terminal tables and one HTML page."""
