"""Statistical detection of dishonest raters. The detectors only flag, and change no score.

Each takes a frame of publicly rated tasks that name their employer, with the columns `worker_id`,
`employer_id`, `day`, `rating` on [0, 1], `category` and `amount`. The last two may be null.
"""
