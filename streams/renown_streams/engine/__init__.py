"""Running the stages and committing the result: batches, replay, rebuilds and corrections."""
