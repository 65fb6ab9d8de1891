"""Supply OAUTHBEARER tokens to aiokafka from a user's function or command."""

import asyncio
import re
import shlex
import subprocess
import threading
import time
from collections.abc import Callable

from aiokafka.abc import AbstractTokenProvider
from aiokafka.errors import SaslAuthenticationFailed

_COMMAND_TIMEOUT_S = 10
_CACHE_TIME_S = 5.0  # A client opens many connections at once, and they share one token.
_TOKEN_PATTERN = re.compile(r"[!-~]+")


def run_token_command(command: str) -> str:
    """Run `command` without a shell, and return its standard output."""
    process = subprocess.run(
        shlex.split(command),
        stdin=subprocess.DEVNULL,
        capture_output=True,
        text=True,
        timeout=_COMMAND_TIMEOUT_S,
        check=False,
    )
    if process.returncode:
        raise RuntimeError(f"the command exited with code {process.returncode}: {process.stderr.strip()}")
    return process.stdout


class CachingTokenProvider(AbstractTokenProvider):
    """Calls `fetch_token` in a thread, one call at a time. Several event loops may share it."""

    def __init__(self, fetch_token: Callable[[], str]) -> None:
        self._fetch_token = fetch_token
        self._lock = threading.Lock()
        self._token = ""
        self._expires_at = 0.0

    async def token(self) -> str:
        try:
            return await asyncio.to_thread(self._get_token)
        except Exception as error:  # The user's function may raise anything.
            raise SaslAuthenticationFailed(f"the token provider failed: {error!s:.300}") from None

    def _get_token(self) -> str:
        with self._lock:
            if time.monotonic() >= self._expires_at:
                token = self._fetch_token()
                if not (isinstance(token, str) and _TOKEN_PATTERN.fullmatch(token.strip())):
                    raise ValueError("it must return the token alone, as one word of ASCII text")
                self._token = token.strip()
                self._expires_at = time.monotonic() + _CACHE_TIME_S
            return self._token
