"""Constants for timestamp columns, which hold int64 microseconds since 1970."""

NO_TIME = -(2**63)
# The range of RFC 3339 and of `datetime`: years 1 to 9999.
MIN_TIME = -62_135_596_800 * 10**6
MAX_TIME = 253_402_300_800 * 10**6 - 1
