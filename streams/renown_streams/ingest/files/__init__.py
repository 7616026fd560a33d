"""Reading and writing log files: CSV, JSON Lines, Parquet and Arrow."""
