"""TLS and login settings. Secrets come from environment variables or files, never options."""

import ssl
from pathlib import Path
from typing import Annotated, Literal

from pydantic import BeforeValidator, FilePath, SecretStr, ValidationError
from pydantic_settings import BaseSettings, SettingsConfigDict

from renown_models.errors import RenownError
from renown_models.files import read_secret

Mechanism = Literal["PLAIN", "SCRAM-SHA-256", "SCRAM-SHA-512", "OAUTHBEARER"]

# Python's default rejects certificates with no key identifiers, which Java and OpenSSL accept.
EXCLUDED_VERIFY_FLAGS = ssl.VERIFY_X509_STRICT


def create_tls_context(ca_file: Path | None = None) -> ssl.SSLContext:
    """Return a client context that verifies against `ca_file`, or the system's authorities."""
    return relax_verification(ssl.create_default_context(cafile=ca_file))


def relax_verification(context: ssl.SSLContext) -> ssl.SSLContext:
    """Clear `EXCLUDED_VERIFY_FLAGS` in `context`. It still verifies the chain and the host name."""
    context.verify_flags &= ~EXCLUDED_VERIFY_FLAGS
    return context


class Credentials(BaseSettings):
    """Each field is the variable `RENOWN_<FIELD>`."""

    model_config = SettingsConfigDict(env_prefix="RENOWN_", env_ignore_empty=True, frozen=True)

    kafka_tls: bool | None = None
    kafka_ca_file: FilePath | None = None
    kafka_cert_file: FilePath | None = None
    kafka_key_file: FilePath | None = None
    kafka_sasl: Annotated[Mechanism, BeforeValidator(str.upper)] = "SCRAM-SHA-512"
    kafka_username: str | None = None
    kafka_password: SecretStr | None = None
    kafka_password_file: FilePath | None = None
    kafka_oauth_token_file: FilePath | None = None
    kafka_oauth_token_url: str | None = None
    kafka_oauth_scope: str | None = None
    kafka_oauth_extensions: str = ""
    store_password: SecretStr | None = None
    store_password_file: FilePath | None = None
    sentinel_username: str | None = None
    sentinel_password: SecretStr | None = None
    sentinel_password_file: FilePath | None = None

    @staticmethod
    def from_environment() -> Credentials:
        """Read the settings. Raise an error that names the first invalid variable."""
        try:
            return Credentials()
        except ValidationError as error:
            problem = error.errors()[0]
            name = str(problem["loc"][0]).upper()
            raise RenownError(f"RENOWN_{name}: {problem['msg']}") from None

    def read_password(self, service: Literal["kafka", "store", "sentinel"]) -> str | None:
        """Return the password of `service`. The file takes precedence over the variable."""
        file: Path | None = getattr(self, f"{service}_password_file")
        if file:
            return read_secret(file).rstrip("\r\n")
        password: SecretStr | None = getattr(self, f"{service}_password")
        return password.get_secret_value() if password else None

    def require_kafka_password(self) -> str:
        """Return the Kafka password, or raise if none is set."""
        if password := self.read_password("kafka"):
            return password
        raise RenownError(
            "RENOWN_KAFKA_USERNAME needs RENOWN_KAFKA_PASSWORD or RENOWN_KAFKA_PASSWORD_FILE"
        )

    def create_kafka_tls_context(self) -> ssl.SSLContext | None:
        """Return the TLS context for Kafka, or None if TLS is off.

        A login or certificate enables TLS by default, so that no secret is sent in plaintext.
        """
        has_login = self.kafka_username or self.kafka_sasl == "OAUTHBEARER"
        is_implied = bool(has_login or self.kafka_ca_file or self.kafka_cert_file)
        if not (is_implied if self.kafka_tls is None else self.kafka_tls):
            return None
        context = create_tls_context(self.kafka_ca_file)
        if self.kafka_cert_file:
            context.load_cert_chain(self.kafka_cert_file, self.kafka_key_file)
        return context
