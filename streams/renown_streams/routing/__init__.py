"""Stage: ratings that name no worker, to the workers of their task."""
