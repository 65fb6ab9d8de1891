"""Parse a collection's URL into its bootstrap servers and its name, which prefixes its topics."""

import re
from dataclasses import dataclass, field
from typing import Any

from topclass.errors import InputError
from topclass_streams import limits
from topclass_streams.kafka.cluster_view import ClusterView
from topclass_streams.kafka.security import ENVIRONMENT_VARIABLES, Security

REQUEST_TIMEOUT_S = 15
CLIENT_ID = "topclass"
_DEFAULT_PORT = 9092
_SERVER_PATTERN = re.compile(
    r"(?P<host>\[[0-9A-Fa-f:.]+\]|[\w-]{1,63}(?:\.[\w-]{1,63})*\.?)(?::(?P<port>\d{1,5}))?", re.ASCII
)
_NAME_PATTERN = re.compile(rf"[A-Za-z0-9][\w.-]{{0,{limits.MAX_NAME_LENGTH - 1}}}", re.ASCII)


@dataclass(frozen=True)
class CollectionAddress:
    """The bootstrap servers, name and credentials of a collection. `str` returns its URL."""

    servers: tuple[str, ...]
    name: str
    security: Security
    cluster_view: ClusterView = field(default_factory=ClusterView, compare=False, repr=False)

    @classmethod
    def parse(cls, url: str, security: Security | None = None) -> CollectionAddress:
        """Parse `kafka://HOST:PORT/NAME`. Without `security`, the environment supplies it."""
        if "@" in url:  # The message omits the URL, which may contain a password.
            raise InputError(
                f"the URL must not contain credentials; set {ENVIRONMENT_VARIABLES['username']} and "
                f"{ENVIRONMENT_VARIABLES['password']}"
            )
        servers, _, name = url.removeprefix("kafka://").removesuffix("/").partition("/")
        matches = [match for server in servers.split(",") if (match := _SERVER_PATTERN.fullmatch(server))]
        ports = [int(match["port"] or _DEFAULT_PORT) for match in matches]
        if not url.startswith("kafka://") or len(matches) <= servers.count(",") or max(ports) > 65_535:
            raise InputError(f"{url!r:.120} is not a collection on Kafka; write kafka://HOST:PORT/NAME")
        if not _NAME_PATTERN.fullmatch(name):
            raise InputError(
                f"{name!r:.80} cannot name a collection; write kafka://HOST:PORT/NAME with up to "
                f"{limits.MAX_NAME_LENGTH} letters, digits, dots, dashes and underscores"
            )
        endpoints = tuple(f"{match['host']}:{port}" for match, port in zip(matches, ports, strict=True))
        return cls(endpoints, name, security or Security.from_environment())

    def __str__(self) -> str:
        return f"kafka://{','.join(self.servers)}/{self.name}"

    def get_topic(self, role: str) -> str:
        """Return the name of the topic with this role, such as "descriptors"."""
        return f"{self.name}.{role}"

    def get_client_options(self) -> dict[str, Any]:
        """Return the keyword arguments that all aiokafka clients share. Their `BrokerPool` authenticates."""
        return {
            "bootstrap_servers": list(self.servers),
            "client_id": CLIENT_ID,
            "request_timeout_ms": REQUEST_TIMEOUT_S * 1000,
            "retry_backoff_ms": 20,
        }
