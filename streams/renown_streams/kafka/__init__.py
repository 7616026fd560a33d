"""Kafka behind the two protocols in `interface.py`, implemented with aiokafka and Faust."""
