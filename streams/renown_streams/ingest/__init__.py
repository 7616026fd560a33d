"""The ingest stage: from Kafka records, log files and data frames to validated events."""
