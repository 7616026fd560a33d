"""Record envelopes: JSON, Avro, CloudEvents and Debezium."""
