"""The lead model and the running mean, compared on groups of workers that the user defines."""
