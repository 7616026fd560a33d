"""An export's erasures, as tokens that reveal nothing without the operator's secret.

The store has only an unsalted hash of an erased id, which a guess can match. A token is
`SUBJECT:SALT:DATA`. `DATA` is that hash under deterministic authenticated encryption (SIV): an HMAC
of the subject and the hash, then the hash XOR an HMAC of that tag. Scrypt derives both keys from
the secret and `SALT`. Release 0.2 exported the hash itself. The token of an erased employer or text
has the key of its redaction instead of a hash.
"""

import hashlib
import hmac
import os
import re
import secrets
import tempfile
from collections.abc import Iterable
from contextlib import suppress
from functools import lru_cache
from pathlib import Path
from typing import NamedTuple

from renown_models.errors import RenownError
from renown_models.files import read_secret
from renown_streams.events.redactions import REDACTION_BYTES
from renown_streams.events.subjects import DEFAULT_SUBJECT
from renown_streams.store.keys import KEY_HASH_DIGITS

SECRET_VARIABLE = "RENOWN_EXPORT_SECRET"
SECRET_FILE_VARIABLE = "RENOWN_EXPORT_SECRET_FILE"

_HASH_BYTES = KEY_HASH_DIGITS // 2
_TOKEN = re.compile(
    "([a-z0-9_-]+):([0-9a-f]{16}):([0-9a-f]{32})"
    f"([0-9a-f]{{{KEY_HASH_DIGITS}}}|[0-9a-f]{{{2 * REDACTION_BYTES}}})"
)
_PLAIN_HASH = re.compile(f"[0-9a-f]{{{KEY_HASH_DIGITS}}}")


SECRET_REMEDY = (
    f"set {SECRET_VARIABLE} or {SECRET_FILE_VARIABLE} to the secret that `renown export` used, "
    "by default the file ~/.config/renown/export-secret of its machine"
)


class Erasures(NamedTuple):
    """An export's erased workers, count of undecrypted tokens, subject and redactions."""

    hashes: tuple[str, ...] = ()
    unreadable_count: int = 0
    subject: str = ""
    redaction_keys: tuple[bytes, ...] = ()

    @property
    def total_count(self) -> int:
        return len(self.hashes) + len(self.redaction_keys) + self.unreadable_count


def is_erasure_token(text: str) -> bool:
    """Return whether `text` is an erasure in an export of any release."""
    return bool(_TOKEN.fullmatch(text) or _PLAIN_HASH.fullmatch(text))


def get_default_secret_path() -> Path | None:
    """Return the file that has the secret, or None if a variable supplies it."""
    if os.environ.get(SECRET_VARIABLE) or os.environ.get(SECRET_FILE_VARIABLE):
        return None
    # `Path.home` would raise for a container's user who has no home directory.
    directory = os.environ.get("XDG_CONFIG_HOME") or f"{os.environ.get('HOME', '')}/.config"
    return Path(directory, "renown", "export-secret")


def encrypt_hashes(hashes: Iterable[str], subject: str) -> list[str]:
    """Return the sorted tokens of `hashes` for `subject`. Create a secret if there is none."""
    salt = secrets.token_hex(8)
    tag_key, mask_key = _derive_keys(_read_secret() or _create_secret(), salt)
    tokens = []
    for plaintext in map(bytes.fromhex, hashes):
        tag = _compute_mac(tag_key, subject.encode() + plaintext)
        tokens.append(f"{subject}:{salt}:{(tag + _apply_mask(mask_key, tag, plaintext)).hex()}")
    return sorted(tokens)


def decrypt_tokens(tokens: list[str], export_subject: str) -> Erasures:
    """Decrypt `tokens`, of an export whose rows name `export_subject` or, if that is empty, none.

    Those that the secret does not fit, or that are damaged, are only counted.
    """
    hashes = list(filter(_PLAIN_HASH.fullmatch, tokens))
    encrypted = [match.groups() for match in map(_TOKEN.fullmatch, tokens) if match]
    subjects = {subject for subject, *_ in encrypted} | {DEFAULT_SUBJECT for _ in hashes}
    subjects |= {export_subject} - {""}
    if len(subjects) > 1:
        raise RenownError(f"one log has exports of the subjects {', '.join(sorted(subjects))}")
    if secret := encrypted and _read_secret():
        for subject, salt, *data in encrypted:
            tag_key, mask_key = _derive_keys(secret, salt)
            tag, ciphertext = map(bytes.fromhex, data)
            plaintext = _apply_mask(mask_key, tag, ciphertext)
            if not hmac.compare_digest(tag, _compute_mac(tag_key, subject.encode() + plaintext)):
                break  # a key derivation is slow, so do not try every salt of a foreign file
            hashes.append(plaintext.hex())
    return Erasures(
        tuple(text for text in hashes if len(text) == KEY_HASH_DIGITS),
        len(tokens) - len(hashes),
        next(iter(subjects), ""),
        tuple(bytes.fromhex(text) for text in hashes if len(text) != KEY_HASH_DIGITS),
    )


def _read_secret() -> str:
    if default_path := get_default_secret_path():
        return read_secret(default_path).strip() if os.access(default_path, os.R_OK) else ""
    path = os.environ.get(SECRET_FILE_VARIABLE)
    return (read_secret(Path(path)) if path else os.environ[SECRET_VARIABLE]).strip()


def _create_secret() -> str:
    path = get_default_secret_path()
    if path:
        try:
            path.parent.mkdir(0o700, parents=True, exist_ok=True)
            with tempfile.NamedTemporaryFile("w", dir=path.parent) as file:
                print(secrets.token_hex(32), file=file, flush=True)
                os.fsync(file)
                with suppress(FileExistsError):  # a concurrent export has created it
                    path.hardlink_to(file.name)
        except OSError as error:
            raise RenownError(
                f"cannot create {path}, the secret that encrypts an export's erasures "
                f"({error.strerror}): set {SECRET_VARIABLE} or {SECRET_FILE_VARIABLE}"
            ) from None
    if secret := _read_secret():
        return secret
    raise RenownError(f"the export secret is empty: check {path or SECRET_FILE_VARIABLE}")


@lru_cache(maxsize=16)
def _derive_keys(secret: str, salt: str) -> tuple[bytes, bytes]:
    keys = hashlib.scrypt(os.fsencode(secret), salt=salt.encode(), n=2**15, r=8, p=1, maxmem=2**26)
    return keys[:32], keys[32:]


def _compute_mac(key: bytes, message: bytes, size: int = _HASH_BYTES) -> bytes:
    return hmac.digest(key, message, "sha256")[:size]


def _apply_mask(key: bytes, tag: bytes, data: bytes) -> bytes:
    mask = _compute_mac(key, tag, len(data))
    return (int.from_bytes(data) ^ int.from_bytes(mask)).to_bytes(len(data))
