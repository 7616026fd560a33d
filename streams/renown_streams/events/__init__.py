"""The event contract: fields, input and output schemas, headers, and events as byte columns."""
