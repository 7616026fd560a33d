"""Scoring many stored workers for one query, and selecting the top ones by a scan or an index."""
