"""Cache decoded models by digest, so that a repeated model is not decoded again."""

import asyncio
import threading
from collections import deque

from cachetools import LRUCache
from xxhash import xxh3_128_hexdigest

from topclass.models.model import Model
from topclass_streams.metadata.blob_store import BlobStore
from topclass_streams.metadata.model_registry import decode_model
from topclass_streams.metadata.settings import SettingsStore

_MAX_BYTES = 64 * 2**20
_MAX_MODELS = 256


def _get_cache_weight(model: Model) -> int:
    """Return the model's size in bytes, clamped so that at least 1 and at most `_MAX_MODELS` models fit."""
    transform_value_count = sum(transform.value_count for transform in model.transforms)
    size_bytes = 8 * (model.width * model.coefficients.shape[1] + transform_value_count)
    return min(max(size_bytes, _MAX_BYTES // _MAX_MODELS), _MAX_BYTES)


class ModelCache:
    """Returns models that are aligned to the collection's vector columns, or raises ModelError."""

    def __init__(self, settings_store: SettingsStore) -> None:
        self._settings_store = settings_store
        self._models: LRUCache[str, Model] = LRUCache(_MAX_BYTES, _get_cache_weight)
        self._recent_digests: deque[str] = deque(maxlen=_MAX_MODELS)
        self._lock = threading.Lock()
        # Loading one model at a time bounds memory, and concurrent requests for a model load it once.
        self._load_lock = asyncio.Lock()

    def decode_inline_model(self, contents: memoryview) -> Model:
        """Decode a model that a request contains. This is thread-safe.

        The model is cached only on its second use. Most are used once, and caching those would evict the
        others and allocate each new model in memory that is not in the CPU's cache.
        """
        digest = xxh3_128_hexdigest(contents)
        if (model := self._get_model(digest)) is None:
            model = decode_model(contents)
            with self._lock:
                if digest in self._recent_digests:
                    self._models[digest] = model
                self._recent_digests.append(digest)
        return model.align_features(self._settings_store.current.vector_columns)

    async def load_model(self, blob_store: BlobStore, digest: str) -> Model:
        model = await self._load_stored_model(blob_store, digest)
        if model.feature_names is None:
            return model
        return model.align_features(await self._settings_store.fetch_vector_columns())

    async def _load_stored_model(self, blob_store: BlobStore, digest: str) -> Model:
        if (model := self._get_model(digest)) is not None:
            return model
        async with self._load_lock:
            if (model := self._get_model(digest)) is None:
                model = await asyncio.to_thread(decode_model, await blob_store.read_blob(digest))
                with self._lock:
                    self._models[digest] = model
            return model

    def _get_model(self, digest: str) -> Model | None:
        with self._lock:
            return self._models.get(digest)
