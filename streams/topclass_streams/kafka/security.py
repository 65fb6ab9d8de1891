"""Configure SASL authentication and TLS for connections to Kafka."""

import os
import ssl
from collections.abc import Callable
from dataclasses import dataclass, field
from functools import cached_property, partial
from typing import Any

from topclass.errors import InputError
from topclass_streams.kafka.token_provider import CachingTokenProvider, run_token_command

SASL_MECHANISMS = ("PLAIN", "SCRAM-SHA-256", "SCRAM-SHA-512", "OAUTHBEARER")
ENVIRONMENT_VARIABLES = {
    "username": "TOPCLASS_SASL_USERNAME",
    "password": "TOPCLASS_SASL_PASSWORD",
    "mechanism": "TOPCLASS_SASL_MECHANISM",
    "token_command": "TOPCLASS_SASL_TOKEN_COMMAND",
    "tls": "TOPCLASS_TLS",
    "ca_file": "TOPCLASS_TLS_CA",
    "cert_file": "TOPCLASS_TLS_CERT",
    "key_file": "TOPCLASS_TLS_KEY",
}
_BOOLEANS = dict.fromkeys(("1", "true", "yes", "on"), True) | dict.fromkeys(
    ("0", "false", "no", "off"), False
)


@dataclass(frozen=True)
class Security:
    """The SASL credentials and TLS settings for connections to Kafka.

    Args:
        username: The SASL user name.
        password: The SASL password, which `repr` omits.
        mechanism: "PLAIN", "SCRAM-SHA-256", "SCRAM-SHA-512" or "OAUTHBEARER", which a token provider implies.
        tls: Whether to use TLS. By default a login or a certificate enables it, so that no password or token
            is sent in cleartext.
        ca_file: A PEM file of trusted certificate authorities. The default is the system's.
        cert_file: A PEM file with the client certificate.
        key_file: A PEM file with that certificate's private key.
        token_provider: A function without arguments that returns an OAUTHBEARER token. It is called in a
            thread when a connection opens, at most every five seconds.

    Raises:
        InputError: The mechanism is unknown, or the credentials are incomplete or of two kinds.
    """

    username: str | None = None
    password: str | None = field(default=None, repr=False)
    mechanism: str = "PLAIN"
    tls: bool | None = None
    ca_file: str | None = None
    cert_file: str | None = None
    key_file: str | None = None
    token_provider: Callable[[], str] | None = field(default=None, repr=False)

    def __post_init__(self) -> None:
        if self.mechanism not in SASL_MECHANISMS:
            raise InputError(
                f"there is no SASL mechanism {self.mechanism!r:.80}; use {', '.join(SASL_MECHANISMS)}"
            )
        if self.token_provider is not None and not callable(self.token_provider):
            raise InputError("token_provider is not callable; pass a function that returns the token")
        if self.token_provider and (self.username or self.mechanism.startswith("SCRAM")):
            raise InputError("there is both a token provider and a password login; keep one of them")
        if self.mechanism == "OAUTHBEARER" and not self.token_provider:
            raise InputError(
                f"OAUTHBEARER needs token_provider or {ENVIRONMENT_VARIABLES['token_command']}; set one"
            )
        if (self.username is None) != (self.password is None):
            raise InputError(
                f"SASL needs a name and password; set {ENVIRONMENT_VARIABLES['username']} and "
                f"{ENVIRONMENT_VARIABLES['password']}"
            )

    @classmethod
    def from_environment(cls, **overrides: Any) -> Security:
        """Return the settings in `ENVIRONMENT_VARIABLES`. An override that is not None takes precedence.

        Raises:
            InputError: A value is invalid.
        """
        fields: dict[str, Any] = {
            name: value for name, variable in ENVIRONMENT_VARIABLES.items() if (value := os.getenv(variable))
        }
        if tls := fields.get("tls"):
            if tls.lower() not in _BOOLEANS:
                raise InputError(f"{ENVIRONMENT_VARIABLES['tls']} is {tls!r:.80}; set it to true or false")
            fields["tls"] = _BOOLEANS[tls.lower()]
        fields |= {name: value for name, value in overrides.items() if value is not None}
        if token_command := fields.pop("token_command", None):
            fields.setdefault("token_provider", partial(run_token_command, token_command))
        return cls(**fields)

    @cached_property
    def ssl_context(self) -> ssl.SSLContext | None:
        """This is None if TLS is disabled."""
        has_credentials = any((self.username, self.token_provider, self.ca_file, self.cert_file))
        uses_tls = has_credentials if self.tls is None else self.tls
        if not uses_tls:
            return None
        try:
            context = ssl.create_default_context(cafile=self.ca_file)
            if self.cert_file:
                context.load_cert_chain(self.cert_file, self.key_file)
        except OSError as error:
            files = ", ".join(str(path) for path in (self.ca_file, self.cert_file, self.key_file) if path)
            raise InputError(f"cannot load {files} for TLS ({error}); pass readable PEM files") from None
        return context

    @cached_property
    def _caching_token_provider(self) -> CachingTokenProvider | None:
        return CachingTokenProvider(self.token_provider) if self.token_provider else None

    def get_connection_options(self) -> dict[str, Any]:
        """Return these settings as keyword arguments for an aiokafka connection."""
        transport = "SSL" if self.ssl_context else "PLAINTEXT"
        return {
            "security_protocol": f"SASL_{transport}" if self.username or self.token_provider else transport,
            "ssl_context": self.ssl_context,
            "sasl_mechanism": "OAUTHBEARER" if self.token_provider else self.mechanism,
            "sasl_oauth_token_provider": self._caching_token_provider,
            "sasl_plain_username": self.username,
            "sasl_plain_password": self.password,
        }
