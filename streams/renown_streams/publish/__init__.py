"""The publish stage: encoding changes, profiles, dead letters and canonical input events."""
