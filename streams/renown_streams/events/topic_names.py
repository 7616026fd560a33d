"""Default topic and group names. No Kafka library is imported, so the CLI can show them."""

INPUT_TOPIC = "marketplace.tasks"
CHANGES_TOPIC = "reputation.changes"
DEAD_LETTER_TOPIC = "reputation.dead-letters"
GROUP = "renown"
CONTROL_SUFFIX = ".control"  # appended to the name of the changes topic
