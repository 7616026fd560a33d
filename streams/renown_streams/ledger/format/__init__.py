"""The serialization formats of stored workers."""
