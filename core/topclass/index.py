"""Provides `Index`, the embedded API: a directory of descriptors that classifiers can search."""

import os
import weakref
from collections.abc import Iterable, Iterator, Mapping, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack
from pathlib import Path
from typing import Any, Self, Unpack

import numpy as np
from numpy.typing import ArrayLike

from topclass import limits
from topclass.concepts.blocking import Concept, run_to_completion
from topclass.concepts.catalog import ConceptCatalog
from topclass.concepts.index_backend import IndexBackend
from topclass.concepts.state import ConceptSummary
from topclass.data.attribute_updates import AttributeUpdates, validate_updates
from topclass.data.column_names import (
    align_columns,
    get_column_names,
    require_same_columns,
    validate_column_names,
)
from topclass.data.id_hash import hash_ids
from topclass.data.rows import Id, Rows
from topclass.data.validation import (
    validate_count,
    validate_id,
    validate_ids,
    validate_rows,
    validate_seed,
)
from topclass.describe.text_query import build_text_model
from topclass.errors import InputError, NotFoundError
from topclass.mifile import bulk_writes
from topclass.mifile.store import Store
from topclass.models.distances import Distance
from topclass.models.model import Model, as_model
from topclass.multi_shard import read_page, sample_rows, search_nearest, search_top_k, summarize_filter
from topclass.query.export_paging import ExportPager
from topclass.query.filters import FilterSummary, parse_deletion_filter, parse_where, require_known_attributes
from topclass.query.options import Options, Query, collect_models
from topclass.query.results import Result
from topclass.storage.concept_store import ConceptStore
from topclass.storage.database import create_corruption_error
from topclass.storage.index_directory import MODELS_DIRECTORY, IndexDirectory, Manifest
from topclass.storage.model_registry import ModelRegistry
from topclass.storage.upload_directory import back_up_uploads

Metric = str | dict[str, Any] | Distance


def open(
    path: str | os.PathLike[str],
    metric: Metric | None = None,
    *,
    width: int | None = None,
    describer: str | None = None,
    positions: int | None = None,
    read_only: bool = False,
    create: bool = True,
) -> Index:
    """Open the index in a directory, creating it if it is missing.

    Args:
        path: The index directory. One writer at a time may open it.
        metric: A name, JSON form or `Distance`. A new index defaults to L2.
        width: The number of values in a vector. By default the first row sets it.
        describer: The name of the feature extractor that produced the vectors.
        positions: The number of references that each row is indexed under. A new index defaults to 1.
        read_only: Whether to open a snapshot of the current rows, which works beside a writer.
        create: Whether to create a missing index.

    Returns:
        The open index.

    Raises:
        InputError: A setting is invalid or differs from the stored one, or `path` holds other files.
        NotFoundError: There is no index, and `read_only` is set or `create` is not.
        StoreError: The index is locked, damaged or in a newer format.
    """
    distance = Distance.parse("l2" if metric is None else metric)
    if width is not None:
        width = validate_count("the width", width, limits.MAX_WIDTH)
        distance.validate_width(width)
    if describer is not None:
        describer = validate_id(describer, "the describer's name")
    if positions is not None:
        positions = validate_count("positions", positions, limits.MAX_POSITIONS)
    directory = (
        _get_existing_directory(path) if read_only or not create else IndexDirectory(Path(path).absolute())
    )
    if directory.read_manifest() is None:
        directory.create_directory()
    manifest = Manifest(distance.to_json(), width, describer, positions=positions or 1)
    store = Store(directory, manifest, read_only=read_only)
    index = Index(store)
    with ExitStack() as cleanup:
        cleanup.callback(index.close)
        if metric is not None and distance != index.metric:
            raise InputError(
                f"{path} has the metric {index.metric}, not {distance}; use that, or another directory"
            )
        if positions not in (None, store.manifest.positions):
            raise InputError(
                f"{path} has positions {store.manifest.positions}, not {positions}; leave that setting out, "
                "or `topclass copy` this collection into a new one"
            )
        index.ensure_settings(describer, width)
        cleanup.pop_all()
    return index


def destroy_index(path: str | os.PathLike[str]) -> None:
    """Remove the index's files, and the directory too unless it holds other files.

    Raises:
        NotFoundError: There is no index at `path`.
        StoreError: The index is open for writing.
    """
    _get_existing_directory(path).remove_files()


def _get_existing_directory(path: str | os.PathLike[str]) -> IndexDirectory:
    directory = IndexDirectory(Path(path).absolute())
    if directory.read_manifest() is None:
        if any(directory.list_generations()):  # generation 0 alone may be an interrupted creation
            raise create_corruption_error(directory.path, "its manifest is missing")
        raise NotFoundError(f"there is no index at {path}; check the path, or create one there")
    return directory


class Index:
    """An open index, as returned by `topclass.open`.

    It is thread-safe, and reads run concurrently with writes. Reading or writing rows raises `StoreError`
    if the index is closed or damaged; so does writing to a read-only index.
    """

    def __init__(self, store: Store) -> None:
        self.store = store
        self._registry = ModelRegistry(store.directory.path / MODELS_DIRECTORY)
        self._finalizer = weakref.finalize(self, store.close, False)

    @property
    def path(self) -> Path:
        """The absolute path of the index directory."""
        return self.store.directory.path

    @property
    def metric(self) -> Distance:
        """The distance that `nearest` and the `neighbours` strategy use."""
        return self.store.metric

    @property
    def width(self) -> int | None:
        """The number of values in a vector, or None until it is known."""
        return self.store.width

    @property
    def describer(self) -> str | None:
        """The name of the feature extractor that produced the vectors, if one was recorded."""
        return self.store.manifest.describer

    @property
    def vector_columns(self) -> tuple[str, ...] | None:
        """The name of each value of a vector, if rows were added from named columns."""
        return self.store.manifest.vector_columns

    @property
    def progress(self) -> dict[str, Any]:
        """A copy of the last `progress` passed to `apply_changes`."""
        return dict(self.store.generation.state.progress)

    def ensure_settings(self, describer: str | None, width: int | None) -> None:
        """Verify `describer` and `width` against the stored settings. An empty index stores those it
        lacks.

        Raises:
            InputError: A setting differs from the stored one.
        """
        for name, requested, stored in (
            ("describer", describer, self.describer),
            ("width", width, self.width),
        ):
            if requested is not None and requested != stored and (stored is not None or len(self)):
                raise InputError(
                    f"{self.path} has the {name} {stored}, not {requested}; use that, or another directory"
                )
        if width is not None:
            self.metric.validate_width(width)
        if not self.store.read_only:
            self.store.ensure_settings(width, describer)

    def ensure_vector_columns(self, names: Sequence[str]) -> None:
        """Store `names` as the vector columns if there are none.

        Raises:
            InputError: The index has other vector columns, or another width.
        """
        names = validate_column_names(names, self.width)
        self.metric.validate_width(len(names))
        self.store.require_writer()
        self.store.ensure_settings(len(names), None, names)
        require_same_columns(names, self.vector_columns or (), self.path)

    def add(
        self,
        ids: Id | Iterable[Id],
        vectors: ArrayLike,
        attributes: Iterable[Mapping[str, Any] | None] | None = None,
    ) -> None:
        """Add or replace rows. They are durable and searchable on return.

        Args:
            ids: One id for each row. If an id is repeated, its last row wins.
            vectors: A matrix of shape (rows, width). A data frame sets or is aligned to `vector_columns`.
            attributes: One dict of JSON values, or None, for each row.

        Raises:
            InputError: A row is invalid. Nothing is written.
        """
        rows = validate_rows(ids, align_columns(vectors, self.vector_columns), attributes, self.width)
        self.metric.validate_values(rows.vectors)
        if self.vector_columns is None and (names := get_column_names(vectors)):
            self.ensure_vector_columns(names)
        bulk_writes.add_rows(self.store, rows)

    def delete(self, ids: Id | Iterable[Id]) -> int:
        """Delete the rows with these `ids`, ignoring unknown ids.

        Returns:
            The number of rows deleted.

        Raises:
            InputError: An id is invalid.
        """
        return self.apply_changes(Rows.create_empty(self.width), validate_ids(ids))

    def delete_where(self, where: Mapping[str, Any]) -> int:
        """Delete the rows that match the filter `where`, atomically.

        Returns:
            The number of rows deleted.

        Raises:
            InputError: `where` is invalid or empty, or matches rows through an attribute that no row has.
        """
        conditions = parse_deletion_filter(where)
        require_known_attributes(summarize_filter([self.store], conditions))
        return bulk_writes.delete_matching_rows(self.store, conditions)

    def update_attributes(self, ids: Id | Iterable[Id], attributes: AttributeUpdates) -> int:
        """Set some attributes of existing rows, keeping their vectors and other attributes.

        Args:
            ids: The rows to update. Unknown ids are ignored.
            attributes: One dict for all rows, or one for each. A value of None removes that attribute.

        Returns:
            The number of rows updated.

        Raises:
            InputError: An id or a resulting dict is invalid. Nothing is written.
        """
        return bulk_writes.update_attributes(self.store, validate_updates(ids, attributes))

    def count_rows(self, where: Mapping[str, Any] | None = None) -> int:
        """Return the number of rows that match the filter `where`, or of all rows."""
        return self.summarize_filter(where).row_count

    def summarize_filter(self, where: Mapping[str, Any] | None) -> FilterSummary:
        """Return the number of rows that match `where`, and the attributes in it that no row has."""
        return summarize_filter([self.store], parse_where(where))

    def apply_changes(
        self, rows: Rows, deleted: Sequence[str] = (), progress: dict[str, Any] | None = None
    ) -> int:
        """Delete rows, then add rows, in one atomic and durable batch.

        Args:
            rows: The validated rows to add or replace.
            deleted: The ids to delete.
            progress: A checkpoint to store with the batch, or None to keep the current one.

        Returns:
            The number of ids in `deleted` that existed.
        """
        self.store.prepare_write(rows.vectors)
        deleted_count = self.store.write_batch(rows, deleted, progress)
        self.store.schedule_rebuild()
        return deleted_count

    def __len__(self) -> int:
        with self.store.use_generation() as generation:
            return generation.snapshot.count if generation.snapshot else 0

    def __contains__(self, id_: object) -> bool:
        try:
            valid_id = validate_id(id_)
        except InputError:
            return False
        with self.store.use_generation() as generation:
            _, row_numbers = generation.locate_ids([valid_id])
        return bool(row_numbers[0] >= 0)

    def get(self, ids: Id | Iterable[Id]) -> np.ndarray:
        """Read the vectors of `ids`.

        Returns:
            A float32 matrix with one row for each id.

        Raises:
            NotFoundError: An id does not exist.
        """
        requested_ids = validate_ids(ids)
        return self._find_rows(requested_ids, attributes=False).require_ids(requested_ids).vectors

    def find(self, ids: Id | Iterable[Id]) -> Rows:
        """Return the rows of those `ids` that exist, in the requested order."""
        return self._find_rows(validate_ids(ids), attributes=True)

    def _find_rows(self, ids: list[str], *, attributes: bool) -> Rows:
        with self.store.use_generation() as generation:
            snapshot, matches = generation.match_id_hashes(hash_ids(ids))
            if snapshot is None:
                return Rows.create_empty(self.width)
            rows, _ = snapshot.read_matches(ids, matches, attributes=attributes)
            return rows

    def sample(self, n: int, seed: int | None = None) -> Rows:
        """Return up to `n` distinct random rows. The same `seed` gives the same sample of the same index."""
        return sample_rows(self.store, validate_count("n", n, limits.MAX_K), validate_seed(seed))

    def page(self, after: Id | None = None, n: int = 1000) -> Rows:
        """Read one page of rows in (id hash, id) order, which writes do not change.

        Args:
            after: The last id of the previous page, or None for the first page.
            n: The maximum number of rows.

        Returns:
            The rows, which are empty after the last page.
        """
        return read_page(
            [self.store], "" if after is None else validate_id(after), validate_count("n", n, limits.MAX_K)
        )

    def top_k(self, model: Any, k: int = 100, *, label: Any = None, **options: Unpack[Options]) -> Result:
        """Find the rows that a model scores highest.

        Args:
            model: A `Model`, a fitted scikit-learn estimator or a registered name.
            k: The maximum number of results.
            label: The class to rank by, if `model` is a scikit-learn estimator.
            **options: See `Options`.

        Returns:
            The results, best first, with exact scores.

        Raises:
            InputError: An option is invalid.
            ModelError: The model is incompatible with the index or the strategy.
            NotFoundError: No model is registered under that name.
        """
        return search_top_k([self.store], self._resolve_model(model, label), Query.parse({"k": k, **options}))

    def search_batch(self, models: Iterable[Any], k: int = 100, **options: Unpack[Options]) -> list[Result]:
        """Run `top_k` for each of several models, on all cores.

        Args:
            models: Each is as for `top_k`.
            k: The maximum number of results for each model.
            **options: As for `top_k`. They apply to every model.

        Returns:
            One result for each model, in order.

        Raises:
            InputError: `models` is not a sequence of models, or an option is invalid.
            ModelError: A model is incompatible with the index or the strategy.
            NotFoundError: No model is registered under one of the names.
        """
        query = Query.parse({"k": k, **options})
        resolved_models = [self._resolve_model(model) for model in collect_models(models)]
        with ThreadPoolExecutor(os.process_cpu_count(), "search") as executor:
            return list(executor.map(lambda model: search_top_k([self.store], model, query), resolved_models))

    def nearest(self, vector: ArrayLike, k: int = 10, **options: Unpack[Options]) -> Result:
        """Find the rows nearest to a vector under the index's metric.

        Args:
            vector: The query vector.
            k: The maximum number of results.
            **options: As for `top_k`, except `min_score` and `order`.

        Returns:
            The results, nearest first, with distances as scores.

        Raises:
            InputError: The vector or an option is invalid.
        """
        return search_nearest(
            [self.store], align_columns(vector, self.vector_columns), Query.parse({"k": k, **options})
        )

    def search_text(self, text: str, k: int = 100, **options: Unpack[Options]) -> Result:
        """Find the images that best match a phrase.

        Args:
            text: A few words, in English.
            k: The maximum number of results.
            **options: As for `top_k`.

        Returns:
            The results, best first, with cosine similarities as scores.

        Raises:
            InputError: The index's describer encodes no text, or `text` or an option is invalid.
        """
        return self.top_k(build_text_model(self.describer, text), k, **options)

    def export(self, model: Any, min_score: float | None = 0.0, **options: Any) -> Iterator[Result]:
        """Iterate over every row that reaches a score.

        Args:
            model: As for `top_k`.
            min_score: The lowest score to include, or None for all rows.
            **options: As for `top_k`, but the search is exact unless `strategy` is "guided", whose
                `target_recall` here defaults to 0.999.

        Yields:
            Pages of up to `limits.MAX_K` results, best first.
        """
        model = self._resolve_model(model, options.pop("label", None), needs_boundary=min_score == 0)
        pager = ExportPager(options, min_score)
        while pager.next_options and (page := self.top_k(model, **pager.next_options)):
            pager.advance_cursor(page)
            yield page

    def register(self, name: str, model: Any, *, label: Any = None) -> None:
        """Store `model` under `name`, which `top_k` then accepts as a model. `label` is as for `top_k`.

        Raises:
            InputError: The name is invalid.
            ModelError: The model is incompatible with the index.
        """
        self.store.require_writer()
        model = self._resolve_model(model, label)
        model.validate_compatibility(self.width, self.describer)
        self._registry.save_model(name, model)

    def models(self) -> list[str]:
        """Return the sorted names of the registered models."""
        return self._registry.list_names()

    def model(self, name: str) -> Model:
        """Return the model registered as `name`.

        Raises:
            NotFoundError: No model has that name.
        """
        return self._registry.load_model(name)

    def open_concept(self, name: str, *, create: bool = True) -> Concept:
        """Return the concept `name`, which is created if it is missing.

        Raises:
            InputError: `name` is invalid.
            NotFoundError: The concept is missing, and `create` is false.
        """
        return Concept(run_to_completion(self._concepts.open_concept(name, create=create)))

    def list_concepts(self) -> list[ConceptSummary]:
        """Return the text and counts of every concept, in order of name."""
        return run_to_completion(self._concepts.list_concepts())

    def rename_concept(self, old: str, new: str) -> None:
        """Rename a concept. Raise `NotFoundError` if `old` is missing, `ConflictError` if `new` exists."""
        run_to_completion(self._concepts.rename_concept(old, new))

    def delete_concept(self, name: str) -> None:
        """Delete the concept `name` and its labels, or raise `NotFoundError`."""
        run_to_completion(self._concepts.delete_concept(name))

    @property
    def _concepts(self) -> ConceptCatalog:
        # It is not stored, because the reference cycle would delay closing an unreferenced index.
        return ConceptCatalog(IndexBackend(self))

    def _resolve_model(self, model: Any, label: Any = None, *, needs_boundary: bool = False) -> Model:
        model = self.model(model) if isinstance(model, str) else model
        return as_model(model, label, needs_boundary=needs_boundary).align_features(self.vector_columns)

    def status(self) -> dict[str, Any]:
        """Return the row counts, settings, disk usage and rebuild state as a JSON-compatible dict."""
        with self.store.use_generation() as generation:
            snapshot = generation.snapshot
        return {
            "count": snapshot.count if snapshot else 0,
            "width": self.width,
            "metric": self.metric.to_json(),
            "describer": self.describer,
            "vector_columns": self.vector_columns and list(self.vector_columns),
            "positions": self.store.manifest.positions,
            "references": len(snapshot.inverted_lists.sizes) if snapshot else 0,
            "deleted": snapshot.state.row_count - snapshot.count if snapshot else 0,
            "size_bytes": self.store.directory.compute_size_bytes(),
            "format": self.store.manifest.format,
            "collection_id": self.store.manifest.collection_id,
            "upkeep": self.store.is_rebuilding,
        }

    def settle(self) -> None:
        """Wait for background rebuilds, which affect the speed of queries but not their correctness.

        Raises:
            StoreError: A rebuild failed on a storage error.
        """
        self.store.wait_for_rebuild()

    def backup(self, folder: str | os.PathLike[str]) -> None:
        """Write a consistent copy, which opens like any index, to the directory `folder`.

        Raises:
            InputError: `folder` exists and is not an empty directory.
        """
        self.store.write_backup(Path(folder).absolute())
        ConceptStore(self.path).write_backup(Path(folder))
        back_up_uploads(self.path, Path(folder))

    def close(self, wait: bool = True) -> None:
        """Close the index and release its lock.

        Args:
            wait: Whether to finish a running rebuild. A cancelled one restarts at the next write.
        """
        self.store.close(wait)
        self._finalizer.detach()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, error_type: type[BaseException] | None, *_: object) -> None:
        self.close(wait=error_type is None)

    def __repr__(self) -> str:
        return f"<Index at {self.path}>"
