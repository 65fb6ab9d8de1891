"""A concept's operations, as coroutines. `blocking.Concept` has the same ones for an `Index`."""

import hashlib
from collections.abc import AsyncIterator, Iterable, Mapping
from dataclasses import dataclass, replace
from typing import Any

import msgspec
import numpy as np
from numpy.typing import ArrayLike

from topclass import limits
from topclass.concepts.backend import Backend, VectorSpace
from topclass.concepts.classifier import Classifier, TrainingSet, train_classifier
from topclass.concepts.duplicates import drop_duplicates
from topclass.concepts.estimation import Estimate, sample_by_rank
from topclass.concepts.selection import (
    LabelledRows,
    MatchPage,
    Selection,
    rank_for_audit,
    select_by_audit,
    select_by_model,
)
from topclass.concepts.state import (
    EXAMPLE_PREFIX,
    HEADER_KEY,
    LABEL_PREFIX,
    TEXT_KEY,
    Audit,
    ConceptState,
    ConceptSummary,
    Example,
    TextQuery,
    encode_audit,
)
from topclass.concepts.suggestions import suggest_random_rows, suggest_rows
from topclass.data.rows import Id, Rows
from topclass.data.validation import validate_count, validate_ids, validate_number, validate_vectors
from topclass.errors import AuditRequiredError, InputError, NotFoundError
from topclass.learning.calibration import compute_expected_matches
from topclass.learning.logistic import compute_sigmoid
from topclass.models.model import Model
from topclass.query.options import Query
from topclass.query.results import Result

type Ids = Id | Iterable[Id]
type Where = Mapping[str, Any] | None

_MAX_LABEL_CHANGE = 0.5  # relative to an audit's size; with more changes the audit expires
_MAX_ROW_CHANGE = 0.1  # relative to the collection's size; likewise


@dataclass(frozen=True)
class Labels:
    """Labelled ids, oldest first. `missing` repeats those whose rows are not in the collection."""

    positives: list[str]
    negatives: list[str]
    missing: list[str]


@dataclass(frozen=True)
class _Snapshot:
    """What one operation reads at its start."""

    state: ConceptState
    space: VectorSpace
    labelled: LabelledRows

    def create_training_set(self) -> TrainingSet:
        examples = [example for _, example in sorted(self.state.examples.items())]
        vectors = [*self.labelled.rows.vectors, *(example.vector for example in examples)]
        is_positive = [*self.labelled.labels.values(), *(example.is_positive for example in examples)]
        text_query = self.state.text_query
        return TrainingSet(
            vectors=np.array(vectors, np.float32).reshape(len(vectors), self.space.width or 0),
            is_positive=np.array(is_positive, bool),
            row_labels=self.labelled.labels,
            text_vector=None if text_query is None else np.array(text_query.vector),
        )

    def count_labels(self, is_positive: bool, excluded_ids: Iterable[str] = ()) -> int:
        """Return the number of labels and examples of one class, without those of `excluded_ids`."""
        labels = self.state.labels
        return sum(labels[id_] == is_positive for id_ in labels.keys() - excluded_ids) + sum(
            example.is_positive == is_positive for example in self.state.examples.values()
        )


class AsyncConcept:
    """A named set of labels in a collection. Get one from `open_concept`.

    It holds no state, so it sees the labels of other users at once. Every method raises `NotFoundError` if
    the concept has been renamed or deleted, and `InputError` if an argument is invalid.
    """

    def __init__(self, backend: Backend, name: str) -> None:
        self._backend = backend
        self.name = name

    async def set_text(self, text: str | None) -> None:
        """Describe the concept in words, or remove its text with None. A new text ends the current audit.

        Raises:
            InputError: The collection's describer does not encode text.
        """
        state = await self.read_state()
        if text == state.get_summary().text:
            return
        value = None if text is None else await encode_text_query(self._backend, text)
        await self._write_records(dict.fromkeys(state.get_audit_keys()) | {TEXT_KEY: value})

    async def add_labels(
        self, positives: Ids = (), negatives: Ids = (), *, allow_missing: bool = False
    ) -> None:
        """Label rows, replacing their earlier labels. The labels are durable on return.

        Args:
            positives: The ids of rows that match.
            negatives: The ids of rows that do not.
            allow_missing: Whether to accept ids that are not in the collection.

        Raises:
            InputError: An id is in both lists.
            NotFoundError: An id is not in the collection. No label is stored.
            LimitError: The concept would have too many labels.
        """
        await self.store_labels(validate_labels(positives, negatives), allow_missing=allow_missing)

    async def store_labels(self, labels: Mapping[str, bool], *, allow_missing: bool) -> None:
        """Store the label of each validated id. See `add_labels`."""
        label_count = len((await self.read_state()).labels.keys() | labels.keys())
        limits.require_at_most(
            "the count of labels", label_count, limits.MAX_LABELS, "label a sample of the rows"
        )
        if not allow_missing:
            (await self._find_rows(list(labels))).require_ids(list(labels))
        await self._write_records(
            {LABEL_PREFIX + id_: msgspec.json.encode(label) for id_, label in labels.items()}
        )

    async def remove_labels(self, ids: Ids) -> None:
        """Remove the labels of `ids`. An id without a label is ignored."""
        labels = (await self.read_state()).labels
        await self._write_records({LABEL_PREFIX + id_: None for id_ in validate_ids(ids) if id_ in labels})

    async def get_labels(self) -> Labels:
        """Return the labels, including those on deleted rows."""
        snapshot = await self._read_snapshot()
        labels = snapshot.state.labels
        return Labels(
            positives=[id_ for id_, label in labels.items() if label],
            negatives=[id_ for id_, label in labels.items() if not label],
            missing=[id_ for id_ in labels if id_ not in snapshot.labelled.labels],
        )

    async def import_labels(self, contents: str | bytes) -> None:
        """Add the labels in `contents`, which is a table with the columns id and label.

        Labels of ids that are not in the collection are kept, and `get_labels` reports them.

        Raises:
            NotFoundError: No labelled id is in the collection.
        """
        from topclass.concepts.label_files import collect_labels, parse_label_entries

        entries = await self._backend.run_blocking(lambda: parse_label_entries(contents))
        spellings = {id_ for entry in entries for id_ in entry.spellings}
        stored_ids = set((await self._find_rows(list(spellings))).ids)
        row_ids = [next((id_ for id_ in entry.spellings if id_ in stored_ids), None) for entry in entries]
        await self.store_labels(collect_labels(entries, row_ids), allow_missing=True)

    async def export_labels(self) -> str:
        """Return the labels, oldest first, as CSV that `import_labels` reads."""
        from topclass.concepts.label_files import format_labels

        return format_labels((await self.read_state()).labels)

    async def add_example(
        self, vector: ArrayLike, is_positive: bool = True, thumbnail: bytes | None = None
    ) -> str:
        """Label a vector that is not a row of the collection, and return its key.

        Args:
            vector: One descriptor.
            is_positive: Its label.
            thumbnail: A small JPEG to show for it.
        """
        state = await self.read_state()
        space = await self._backend.read_vector_space()
        if space.width is None:
            raise InputError("the collection has no rows to compare an example with; add some first")
        if len(vectors := validate_vectors(vector, space.width)) != 1:
            raise InputError(f"an example is one vector, not {len(vectors)}; add each in turn")
        space.metric.validate_values(vectors)
        limits.require_at_most(
            "the thumbnail's size in bytes",
            len(thumbnail or b""),
            limits.MAX_THUMBNAIL_BYTES,
            "scale it down",
        )
        key = compute_example_key(vectors[0])
        limits.require_at_most(
            "the count of examples",
            len({key, *state.examples}),
            limits.MAX_CONCEPT_EXAMPLES,
            "add them to the collection, and label their rows",
        )
        example = Example(vectors[0].tolist(), bool(is_positive), thumbnail)
        await self._write_records({EXAMPLE_PREFIX + key: msgspec.json.encode(example)})
        return key

    async def remove_example(self, key: str) -> None:
        """Remove the example with this key, if there is one."""
        if key in (await self.read_state()).examples:
            await self._write_records({EXAMPLE_PREFIX + key: None})

    async def get_examples(self) -> dict[str, Example]:
        """Return the examples by key, oldest first."""
        return (await self.read_state()).examples

    async def get_summary(self) -> ConceptSummary:
        """Return the concept's text and counts."""
        return (await self.read_state()).get_summary()

    async def suggest_ids(self, k: int = 20, *, where: Where = None, exclude: Ids = ()) -> list[str]:
        """Return the ids of up to `k` unlabelled rows to label next. See `suggest_rows`."""
        return (await self.suggest_rows(k, where=where, exclude=exclude)).ids

    async def suggest_rows(self, k: int = 20, *, where: Where = None, exclude: Ids = ()) -> Result:
        """Return up to `k` unlabelled rows to label next, among those that match `where` and not `exclude`.

        The scores are probabilities. Without a text or a positive, the rows are arbitrary and score NaN.
        """
        k = validate_count("k", k, limits.MAX_SUGGESTIONS)
        snapshot = await self._read_snapshot()
        options = _exclude_labelled(snapshot, {"where": where, "exclude": exclude})
        training_set = snapshot.create_training_set()
        if not training_set.is_trainable:
            return await suggest_random_rows(self._backend, k, options, seed=0)
        classifier = await train_classifier(self._backend, snapshot.space, training_set)
        return await suggest_rows(self._backend, snapshot.space, training_set, classifier, k, options)

    async def rank_rows(self, k: int = 100, *, where: Where = None, exclude: Ids = ()) -> Result:
        """Return the `k` unlabelled rows that most probably match, with their probabilities."""
        snapshot = await self._read_snapshot()
        options = _exclude_labelled(snapshot, {"k": k, "where": where, "exclude": exclude})
        classifier = await self._train_classifier(snapshot)
        result = await self._backend.rows.top_k(classifier.calibration.model, **options)
        return replace(result, scores=compute_sigmoid(result.scores))

    async def train_model(self) -> Model:
        """Return a model of the current labels. Its zero is the threshold with the best expected F1.

        Raises:
            InputError: The concept has neither a text nor a positive.
        """
        classifier = await self._train_classifier(await self._read_snapshot())
        return classifier.calibration.create_decision_model()

    async def sample_audit_ids(self, n: int = 100, *, where: Where = None) -> list[str]:
        """Fix the current model, and return a random sample by rank. Label all of it with `add_labels`.

        If an audit is unfinished, this returns its rows that still lack a label instead.

        Args:
            n: The size of the sample.
            where: A filter. The audit applies only to estimates and exports with the same one.
        """
        n = validate_count("n", n, limits.MAX_AUDIT_SIZE)
        where = _normalize_filter(where)
        snapshot = await self._read_snapshot()
        audit = await self._get_current_audit(snapshot, where)
        if audit and (pending_ids := await self._find_pending_ids(snapshot, audit)):
            return pending_ids
        model = (await self._train_classifier(snapshot)).calibration.model
        ranking = await rank_for_audit(self._backend, model, snapshot.labelled, where)
        expected_count = compute_expected_matches(ranking.scores, ranking.weights).sum()
        audit = Audit(
            ids=sample_by_rank(ranking, expected_count, n, seed=len(snapshot.state.labels)),
            model_digest=model.digest,
            where=where,
            row_count=await self._backend.count_rows(),
            positive_count=snapshot.count_labels(True),
            negative_count=snapshot.count_labels(False),
        )
        if audit.ids:
            records = encode_audit(audit, model)
            obsolete_keys = [key for key in snapshot.state.get_audit_keys() if key not in records]
            await self._write_records(records | dict.fromkeys(obsolete_keys))
        return audit.ids

    async def estimate_matches(self, min_precision: float | None = None, *, where: Where = None) -> Estimate:
        """Return the estimated number of matches, and the quality of the export with the same arguments."""
        return (await self.select_matches(min_precision, where=where)).estimate

    async def export_matches(
        self,
        min_precision: float | None = None,
        *,
        where: Where = None,
        include: bool | str | Iterable[str] | None = None,
        exclude: Ids = (),
        collapse_duplicates: bool = False,
    ) -> AsyncIterator[MatchPage]:
        """Yield the rows labelled positive, then the unlabelled rows above the threshold, best first.

        Args:
            min_precision: Export as many rows as have this precision, with 90% confidence. By default the
                threshold has the best expected F1.
            where: A filter, which also applies to the labelled rows.
            include: The attributes to return: True for all, or their names.
            exclude: Ids to leave out.
            collapse_duplicates: Whether to leave out unlabelled near duplicates of earlier rows.

        Raises:
            AuditRequiredError: `min_precision` is set, and there is no finished audit for `where`.
        """
        selection = await self.select_matches(min_precision, where=where)
        pages = selection.iter_pages(include=include, exclude=exclude)
        async for page in drop_duplicates(self._backend, pages) if collapse_duplicates else pages:
            yield page

    async def select_matches(self, min_precision: float | None = None, *, where: Where = None) -> Selection:
        """Return the model, threshold and estimate of the export with these arguments."""
        if min_precision is not None and not 0 < validate_number("min_precision", min_precision) <= 1:
            raise InputError(f"min_precision is {min_precision}; pass a number above 0 and at most 1")
        where = _normalize_filter(where)
        snapshot = await self._read_snapshot()
        audit = await self._get_current_audit(snapshot, where)
        pending_ids = await self._find_pending_ids(snapshot, audit) if audit else []
        if audit and not pending_ids:
            model = snapshot.state.load_audited_model(audit)
            return await select_by_audit(
                self._backend, snapshot.labelled, model, audit.ids, where, min_precision
            )
        classifier = await self._train_classifier(snapshot)
        selection = await select_by_model(self._backend, snapshot.labelled, classifier, where)
        if min_precision is not None and selection.estimate.count_interval[1] is None:
            cause = "has no audit for its current labels, rows and filter"
            if pending_ids:
                cause = f"has an audit with {len(pending_ids)} unlabelled rows"
            raise AuditRequiredError(
                f"min_precision needs a finished audit, but the concept {self.name!r} {cause}; "
                "label the rows from sample_audit_ids or `topclass suggest --audit`"
            )
        estimate = replace(
            selection.estimate,
            audit_size=len(audit.ids) if audit else 0,
            audit_pending_count=len(pending_ids),
        )
        return replace(selection, estimate=estimate)

    async def read_state(self) -> ConceptState:
        """Return the concept's stored records, decoded."""
        if not (records := await self._backend.read_records(self.name)):
            raise NotFoundError(f"there is no concept {self.name!r}; list them with `topclass concepts`")
        return ConceptState(self.name, records)

    async def _read_snapshot(self) -> _Snapshot:
        state = await self.read_state()
        # Sorted, so that the model does not depend on the order of labelling.
        rows = await self._find_rows(sorted(state.labels))
        labelled = LabelledRows(rows=rows, labels={id_: state.labels[id_] for id_ in rows.ids})
        return _Snapshot(state, await self._backend.read_vector_space(), labelled)

    async def _train_classifier(self, snapshot: _Snapshot) -> Classifier:
        return await train_classifier(self._backend, snapshot.space, snapshot.create_training_set())

    async def _get_current_audit(self, snapshot: _Snapshot, where: Where) -> Audit | None:
        """Return the stored audit, unless its filter differs or the labels or rows have changed too much."""
        audit = snapshot.state.audit
        if audit is None or audit.where != where:
            return None
        label_change = abs(snapshot.count_labels(True, audit.ids) - audit.positive_count) + abs(
            snapshot.count_labels(False, audit.ids) - audit.negative_count
        )
        if label_change > _MAX_LABEL_CHANGE * len(audit.ids):
            return None
        row_change = abs(await self._backend.count_rows() - audit.row_count)
        return audit if row_change <= _MAX_ROW_CHANGE * audit.row_count else None

    async def _find_pending_ids(self, snapshot: _Snapshot, audit: Audit) -> list[str]:
        return (await self._find_rows([id_ for id_ in audit.ids if id_ not in snapshot.state.labels])).ids

    async def _find_rows(self, ids: list[str]) -> Rows:
        return await self._backend.rows.find(ids) if ids else Rows.create_empty(None)

    async def _write_records(self, records: Mapping[str, bytes | None]) -> None:
        """If the header outlasts the write, any rename comes later and so includes `records`."""
        if not records:
            return
        await self._backend.write_records({self.name: records})
        if HEADER_KEY not in await self._backend.read_records(self.name):
            await self._backend.write_records({self.name: dict.fromkeys(records)})
            raise NotFoundError(
                f"the concept {self.name!r} was renamed or deleted during this change; "
                "list the concepts with `topclass concepts`, and repeat the change"
            )


def compute_example_key(vector: np.ndarray) -> str:
    """Return the key of the example with this float32 vector."""
    return hashlib.sha256(vector.tobytes()).hexdigest()[:16]


async def encode_text_query(backend: Backend, text: str) -> bytes:
    """Return the record of `text`, or raise `InputError` if the collection's describer cannot encode it."""
    from topclass.describe.describers import require_text_encoder

    describer = (await backend.read_vector_space()).describer
    vector = await backend.run_blocking(lambda: require_text_encoder(describer).encode_text(text))
    return msgspec.json.encode(TextQuery(text, vector.tolist()))


def validate_labels(positives: Ids, negatives: Ids) -> dict[str, bool]:
    """Return the label of each id.

    Raises:
        InputError: An argument is not a list of ids, or an id is in both.
    """
    if isinstance(positives, Mapping) or isinstance(negatives, Mapping):
        raise InputError("labels cannot be a mapping; pass lists of ids as positives and negatives")
    labels = dict.fromkeys(validate_ids(positives), True)
    negative_ids = validate_ids(negatives)
    if conflicting_ids := labels.keys() & negative_ids:
        raise InputError(
            f"id {min(conflicting_ids)!r:.80} is in both positives and negatives; remove it from one"
        )
    return labels | dict.fromkeys(negative_ids, False)


def _normalize_filter(where: Where) -> dict[str, Any] | None:
    """Return `where` in one form for equivalent spellings."""
    return Query.parse({"where": where}).to_json().get("where")


def _exclude_labelled(snapshot: _Snapshot, options: dict[str, Any]) -> dict[str, Any]:
    """Validate the query `options`, and return them with the labelled rows excluded."""
    query = Query.parse(options)
    return query.to_json() | {"exclude": [*query.exclude, *snapshot.labelled.labels]}
