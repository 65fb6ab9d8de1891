"""Agree on a collection's settings through a topic, in which the first proposal for each setting wins.

Every proposal has a unique key, so compaction removes none of them. Only the standby count can change: for
it, the last proposal wins.
"""

import asyncio
import secrets
import time
from typing import Any, Self

import msgspec

from topclass import limits as core_limits
from topclass.data.validation import validate_count
from topclass.errors import InputError, NotFoundError, StoreError
from topclass.models.distances import Distance
from topclass_streams import limits
from topclass_streams.kafka.address import CollectionAddress
from topclass_streams.kafka.batch_producer import BatchProducer
from topclass_streams.kafka.partition_reader import PartitionReader
from topclass_streams.messages.serialization import decode_message, encode_message

FORMAT_VERSION = 1


class Settings(msgspec.Struct, frozen=True, omit_defaults=True):
    """A collection's settings. None means undecided, and an empty describer means external vectors."""

    format: int | None = None
    epoch: str | None = None  # It distinguishes this collection from an earlier one with the same name.
    shards: int | None = None
    width: int | None = None
    metric: str | dict[str, Any] | None = None
    describer: str | None = None
    dropped: bool | None = None
    standbys: int | None = None
    positions: int | None = None
    vector_columns: tuple[str, ...] | None = None

    @classmethod
    def from_arguments(
        cls,
        width: Any = None,
        metric: Any = None,
        describer: Any = None,
        shards: Any = None,
        standbys: Any = None,
        positions: Any = None,
    ) -> Settings:
        """Validate the settings that a user passed. An invalid one raises InputError."""
        if describer is not None and not isinstance(describer, str):
            raise InputError(f"the describer is a {type(describer).__name__}; pass its name")
        if shards is not None:
            shards = validate_count("the count of shards", shards, limits.MAX_SHARDS)
        if width is not None:
            width = validate_count("the width", width, core_limits.MAX_WIDTH)
        if metric is not None:
            metric = Distance.parse(metric).to_json()
        if standbys is not None and (type(standbys) is not int or not 0 <= standbys <= limits.MAX_STANDBYS):
            raise InputError(f"standbys is {standbys!r:.80}; pass an integer from 0 to {limits.MAX_STANDBYS}")
        if positions is not None:
            positions = validate_count("positions", positions, core_limits.MAX_POSITIONS)
        return cls(
            shards=shards,
            width=width,
            metric=metric,
            describer=describer,
            standbys=standbys,
            positions=positions,
        )

    @property
    def standby_count(self) -> int:
        return self.standbys or 0

    @property
    def shard_count(self) -> int:
        assert self.shards is not None, "a collection is created with its shard count"
        return self.shards

    @property
    def distance(self) -> Distance:
        return Distance.parse(self.metric or "l2")

    @property
    def is_complete(self) -> bool:
        """This must be true before the first row is written to the changelog."""
        return None not in (self.width, self.metric, self.describer)

    def fill_from(self, fallback: Settings) -> Settings:
        """Return these settings, with the undecided ones taken from `fallback`, whose standbys also win."""
        standbys = self.standbys if fallback.standbys is None else fallback.standbys
        settings = msgspec.structs.replace(fallback, **self._get_decided_fields(), standbys=standbys)
        if settings.epoch and not settings.positions:  # All shards must agree, so creation decides it.
            return msgspec.structs.replace(settings, positions=1)
        return settings

    def require_compatible(self, requested: Settings, address: CollectionAddress) -> None:
        """Raise InputError if `requested` contradicts a decided setting."""
        for name, value in requested._get_decided_fields().items():
            if (actual := getattr(self, name)) not in (None, value):
                raise InputError(
                    f"{address} has {name} {actual or None!r:.80}, not {value!r:.80}; "
                    "leave that setting out, or `topclass copy` this collection into a new one"
                )

    def _get_decided_fields(self) -> dict[str, Any]:
        fields = msgspec.structs.asdict(self)
        return {name: value for name, value in fields.items() if value is not None and name != "standbys"}


class SettingsStore:
    """Reads and proposes settings. `current` is as of the monotonic time `refreshed_at`.

    `connection` never waits for new records, so callers also use it for metadata requests.
    """

    def __init__(self, address: CollectionAddress) -> None:
        self._reader = PartitionReader(address, "settings")
        self._refresh_lock = asyncio.Lock()
        self.address = address
        self.connection = self._reader.connection
        self.current = Settings()
        self.refreshed_at = 0.0

    async def __aenter__(self) -> Self:
        return self

    async def __aexit__(self, *_: object) -> None:
        await self._reader.close()

    def get_group_id(self, role: str) -> str:
        """Return the id of the consumer group with this role: "workers" or "relay"."""
        return f"{self.address.name}.{role}.{self.current.epoch}"

    def require_not_dropped(self) -> None:
        if self.current.dropped:
            raise NotFoundError(f"{self.address} is being dropped; finish that with `topclass drop`")

    async def refresh(self) -> Settings:
        """Reread the whole topic, which is short and may have been recreated, and return the settings."""
        async with self._refresh_lock:
            settings = Settings()
            self._reader.position = 0
            async for record in self._reader.read_to_end():
                proposal = decode_message(
                    record.value or b"{}", Settings, f"a record in {self._reader.topic}"
                )
                settings = settings.fill_from(proposal)
            if (settings.format or FORMAT_VERSION) > FORMAT_VERSION:
                raise StoreError(f"{self.address} was created by a newer topclass; upgrade this one")
            self.current = settings
            self.refreshed_at = time.monotonic()
            return settings

    async def propose_settings(self, proposal: Settings) -> Settings:
        """Return the resulting settings, which differ from `proposal` where an earlier proposal won."""
        merged = self.current.fill_from(proposal)
        if merged != self.current:
            if merged.width is not None:
                merged.distance.validate_width(merged.width)
            async with BatchProducer(self.address) as producer:
                key = secrets.token_hex(8).encode()
                await producer.write_record("settings", key, encode_message(proposal, binary=False))
            await self.refresh()
        return self.current

    async def fetch_vector_columns(self) -> tuple[str, ...] | None:
        """Return the vector columns. Unlike the other settings, they may be decided after the first row."""
        return self.current.vector_columns or (await self.refresh()).vector_columns

    async def complete_settings(self, proposal: Settings) -> Settings:
        """Propose `proposal`, with defaults for the metric and describer, ahead of the first row."""
        proposal = proposal.fill_from(Settings(metric="l2", describer=""))
        return await self.propose_settings(msgspec.structs.replace(proposal, standbys=None))
