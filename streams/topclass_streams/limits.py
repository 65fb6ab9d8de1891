"""These limits apply to a Kafka collection, in addition to those in `topclass.limits`."""

MAX_SENT_BYTES = 1_000_000  # Per message or batch that topclass sends. A broker's default limit is 1,048,588.
CHUNK_BYTES = 900_000  # Per chunk of a split message. The remainder is for its envelope.
MAX_RECEIVED_BYTES = 16 * 2**20  # Per descriptor or request, after decompression.
MAX_DECOMPRESSED_BYTES = 2 * MAX_RECEIVED_BYTES  # Per record. Only a prefix of a larger record is kept.
MAX_REQUEST_ID_LENGTH = 256
MAX_TIMEOUT_S = 3_600
MAX_SHARDS = 256
MAX_STANDBYS = 8  # Per shard.
MAX_NAME_LENGTH = 200  # Kafka allows 249 characters, and topclass appends suffixes.
MAX_STANDING_QUERIES = 64
# Per worker. A large request counts once per MiB, and further requests wait in the topic.
MAX_OPEN_REQUESTS = 128
MAX_OPEN_TASKS = 1_024  # Per worker. Further tasks are dropped, and their coordinators resend them.
