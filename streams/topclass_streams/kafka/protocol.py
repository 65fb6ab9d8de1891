"""Define the Kafka requests that aiokafka lacks, and send a request in one fixed version."""

from aiokafka.errors import IncompatibleBrokerVersion
from aiokafka.protocol.api import Request, RequestStruct, Response
from aiokafka.protocol.metadata import MetadataRequest_v5
from aiokafka.protocol.types import Array, Boolean, Int16, Int32, Int64, Schema, String

CONSUMER_REPLICA_ID = -1
NO_EPOCH = -1
_TEXT = String("utf-8")


class FixedVersionRequest(Request[RequestStruct]):
    """Sends `struct` as it is, whereas aiokafka would choose the highest version that the broker has."""

    API_KEY = -1

    def __init__(self, struct: RequestStruct) -> None:
        self._struct = struct

    def build(self, request_struct_class: type[RequestStruct]) -> RequestStruct:
        return self._struct

    def prepare(self, versions: dict[int, tuple[int, int]]) -> RequestStruct:
        min_version, max_version = versions.get(self._struct.API_KEY, (0, -1))
        if not min_version <= self._struct.API_VERSION <= max_version:
            raise IncompatibleBrokerVersion(f"the broker does not support {type(self._struct).__name__}")
        return self._struct


class MetadataResponseV7(Response):
    API_KEY = 3
    API_VERSION = 7
    _PARTITIONS = Array(
        ("error_code", Int16),
        ("partition", Int32),
        ("leader", Int32),
        ("leader_epoch", Int32),
        ("replicas", Array(Int32)),
        ("isr", Array(Int32)),
        ("offline_replicas", Array(Int32)),
    )
    SCHEMA = Schema(
        ("throttle_time_ms", Int32),
        ("brokers", Array(("node_id", Int32), ("host", _TEXT), ("port", Int32), ("rack", _TEXT))),
        ("cluster_id", _TEXT),
        ("controller_id", Int32),
        (
            "topics",
            Array(
                ("error_code", Int16), ("topic", _TEXT), ("is_internal", Boolean), ("partitions", _PARTITIONS)
            ),
        ),
    )


class MetadataRequestV7(RequestStruct):
    """This is the first version whose response has leader epochs."""

    API_KEY = 3
    API_VERSION = 7
    RESPONSE_TYPE = MetadataResponseV7
    SCHEMA = MetadataRequest_v5.SCHEMA


class OffsetForLeaderEpochResponseV3(Response):
    API_KEY = 23
    API_VERSION = 3
    _PARTITIONS = Array(
        ("error_code", Int16), ("partition", Int32), ("leader_epoch", Int32), ("end_offset", Int64)
    )
    SCHEMA = Schema(
        ("throttle_time_ms", Int32), ("topics", Array(("topic", _TEXT), ("partitions", _PARTITIONS)))
    )


class OffsetForLeaderEpochRequestV3(RequestStruct):
    """Asks at which offset a leader epoch ends in the current leader's log."""

    API_KEY = 23
    API_VERSION = 3
    RESPONSE_TYPE = OffsetForLeaderEpochResponseV3
    _PARTITIONS = Array(("partition", Int32), ("current_leader_epoch", Int32), ("leader_epoch", Int32))
    SCHEMA = Schema(("replica_id", Int32), ("topics", Array(("topic", _TEXT), ("partitions", _PARTITIONS))))


class LeaveGroupResponseV3(Response):
    API_KEY = 13
    API_VERSION = 3
    SCHEMA = Schema(
        ("throttle_time_ms", Int32),
        ("error_code", Int16),
        ("members", Array(("member_id", _TEXT), ("group_instance_id", _TEXT), ("error_code", Int16))),
    )


class LeaveGroupRequestV3(RequestStruct):
    """This is the first version that can remove a static member by its instance id."""

    API_KEY = 13
    API_VERSION = 3
    RESPONSE_TYPE = LeaveGroupResponseV3
    SCHEMA = Schema(
        ("group_id", _TEXT), ("members", Array(("member_id", _TEXT), ("group_instance_id", _TEXT)))
    )
