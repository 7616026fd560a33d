"""Real servers and updaters on loopback, for `scripts/services`, tests and benchmarks."""
