"""`renown serve`: the queries over HTTP, a stream of changes, and the page."""
