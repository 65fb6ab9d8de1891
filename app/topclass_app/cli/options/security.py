"""Declares the SASL and TLS flags of every command that can reach Kafka."""

import functools
from typing import Any

import click

from topclass_app.cli.options.common import Callback, combine_decorators

_EXISTING_FILE = click.Path(exists=True, dir_okay=False)
_SECURITY_OPTIONS = (
    click.option(
        "--sasl-username", metavar="NAME", help="Log in to Kafka as NAME. [env: TOPCLASS_SASL_USERNAME]"
    ),
    click.option(
        "--sasl-password-file",
        type=click.File(encoding="utf-8"),
        metavar="FILE",
        help="Read the password from FILE. [or the password itself in env: TOPCLASS_SASL_PASSWORD]",
    ),
    click.option(
        "--sasl-mechanism",
        metavar="NAME",
        help="PLAIN, SCRAM-SHA-256 or SCRAM-SHA-512. [env: TOPCLASS_SASL_MECHANISM]",
    ),
    click.option(
        "--sasl-token-command",
        metavar="COMMAND",
        help="Log in with OAUTHBEARER and the token that COMMAND prints. [env: TOPCLASS_SASL_TOKEN_COMMAND]",
    ),
    click.option(
        "--tls/--no-tls",
        default=None,
        help="On by default with a login or a certificate. [env: TOPCLASS_TLS]",
    ),
    click.option("--tls-ca", type=_EXISTING_FILE, help="Trust these certificates. [env: TOPCLASS_TLS_CA]"),
    click.option(
        "--tls-cert", type=_EXISTING_FILE, help="This client's certificate. [env: TOPCLASS_TLS_CERT]"
    ),
    click.option("--tls-key", type=_EXISTING_FILE, help="This client's private key. [env: TOPCLASS_TLS_KEY]"),
)


def add_security_options(callback: Callback) -> Callback:
    """Add the SASL and TLS flags to `callback`, which receives `security`, or None to use the environment."""

    @functools.wraps(callback)
    def call_with_security(*arguments: Any, **options: Any) -> Any:
        password_file = options.pop("sasl_password_file")
        flags = {
            "username": options.pop("sasl_username"),
            "password": password_file and password_file.read().rstrip("\r\n"),
            "mechanism": options.pop("sasl_mechanism"),
            "token_command": options.pop("sasl_token_command"),
            "tls": options.pop("tls"),
            "ca_file": options.pop("tls_ca"),
            "cert_file": options.pop("tls_cert"),
            "key_file": options.pop("tls_key"),
        }
        security = None
        if any(value is not None for value in flags.values()):
            from topclass_streams import Security

            security = Security.from_environment(**flags)
        return callback(*arguments, security=security, **options)

    return combine_decorators(*_SECURITY_OPTIONS)(call_with_security)
