"""The stored form of a category, a skill, an outcome or a currency."""

from unicodedata import normalize

MAX_NAME_BYTES = 255


def normalize_name(name: str) -> str:
    """Return `name` trimmed, in lower case and in NFKC."""
    # NFKC can produce upper-case letters, and lowering can produce text that is not NFKC.
    return normalize("NFKC", normalize("NFKC", name.lower()).lower()).strip()
