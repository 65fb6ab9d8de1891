"""Creates, lists, renames, deletes and copies the concepts of one collection."""

from collections.abc import Mapping

from topclass.concepts.backend import Backend
from topclass.concepts.concept import AsyncConcept, encode_text_query
from topclass.concepts.state import (
    HEADER,
    HEADER_KEY,
    LABEL_PREFIX,
    TEXT_KEY,
    ConceptState,
    ConceptSummary,
    validate_concept_name,
)
from topclass.errors import ConflictError


class ConceptCatalog:
    """The concepts in `backend`. Every method raises `InputError` for an invalid name."""

    def __init__(self, backend: Backend) -> None:
        self.backend = backend

    async def open_concept(self, name: str, *, create: bool = True, text: str | None = None) -> AsyncConcept:
        """Return the concept `name`, which is created if it is missing, after setting any `text` on it.

        Raises:
            NotFoundError: The concept is missing, and `create` is false.
        """
        concept = AsyncConcept(self.backend, validate_concept_name(name))
        if create and not await self.backend.read_records(concept.name):
            # The text is encoded first, so that an invalid one creates nothing.
            text_records = {} if text is None else {TEXT_KEY: await encode_text_query(self.backend, text)}
            await self.backend.write_records({concept.name: {HEADER_KEY: HEADER} | text_records})
        elif text is None:
            await concept.read_state()
        else:
            await concept.set_text(text)
        return concept

    async def list_concepts(self) -> list[ConceptSummary]:
        """Return the text and counts of every concept, in order of name."""
        return [state.get_summary() for state in await self._read_states()]

    async def rename_concept(self, old: str, new: str) -> None:
        """Give the concept `old` the name `new`.

        Raises:
            NotFoundError: There is no concept `old`.
            ConflictError: Another concept is named `new`.
        """
        state = await AsyncConcept(self.backend, validate_concept_name(old)).read_state()
        if (new := validate_concept_name(new)) != state.name:
            await self.require_unused_name(new)
            await self.backend.move_records(state.name, new)

    async def delete_concept(self, name: str) -> None:
        """Delete the concept `name` and its labels.

        Raises:
            NotFoundError: There is no such concept.
        """
        concept = AsyncConcept(self.backend, validate_concept_name(name))
        # Records are not decoded if there are any, so that a malformed concept can be deleted.
        records = await self.backend.read_records(concept.name) or (await concept.read_state()).records
        await self.backend.write_records({concept.name: dict.fromkeys(records)})

    async def move_labels(self, new_ids: Mapping[str, str]) -> None:
        """Move labels, in every concept, from each key of `new_ids` to its value."""
        for state in await self._read_states():
            moved_ids = [id_ for id_ in state.labels if id_ in new_ids]
            changes: dict[str, bytes | None] = {
                LABEL_PREFIX + new_ids[id_]: state.records[LABEL_PREFIX + id_] for id_ in moved_ids
            }
            changes |= {key: None for id_ in moved_ids if (key := LABEL_PREFIX + id_) not in changes}
            if changes:
                await self.backend.write_records({state.name: changes})

    async def require_unused_name(self, name: str) -> None:
        """Raise `ConflictError` if there is a concept `name`."""
        if await self.backend.read_records(validate_concept_name(name)):
            raise ConflictError(f"there is already a concept {name!r}; choose another name")

    async def copy_concepts(self, target: ConceptCatalog) -> int:
        """Copy every concept to `target`, merging it with one of the same name, and return their number.

        If the describers differ, examples and audits are left out, and texts are encoded again if possible.
        """
        from topclass.describe import supports_text

        source_describer = (await self.backend.read_vector_space()).describer
        target_describer = (await target.backend.read_vector_space()).describer
        states = await self._read_states()
        for state in states:
            if source_describer == target_describer:
                await target.backend.write_records({state.name: state.records})
                continue
            labels = {key: value for key, value in state.records.items() if key.startswith(LABEL_PREFIX)}
            await target.backend.write_records({state.name: {HEADER_KEY: HEADER} | labels})
            if state.text_query and supports_text(target_describer):
                await AsyncConcept(target.backend, state.name).set_text(state.text_query.text)
        return len(states)

    async def _read_states(self) -> list[ConceptState]:
        names = await self.backend.read_concept_names()
        return [ConceptState(name, await self.backend.read_records(name)) for name in names]


class ConceptMethods:
    """The concept methods of `Index`, as coroutines, for a collection that sets `concepts`."""

    concepts: ConceptCatalog

    async def open_concept(self, name: str, *, create: bool = True) -> AsyncConcept:
        """Return the concept `name`, which is created if it is missing and `create` is true."""
        return await self.concepts.open_concept(name, create=create)

    async def list_concepts(self) -> list[ConceptSummary]:
        """Return the text and counts of every concept, in order of name."""
        return await self.concepts.list_concepts()

    async def rename_concept(self, old: str, new: str) -> None:
        """Rename a concept. Raise `NotFoundError` if `old` is missing, `ConflictError` if `new` exists."""
        await self.concepts.rename_concept(old, new)

    async def delete_concept(self, name: str) -> None:
        """Delete the concept `name` and its labels, or raise `NotFoundError`."""
        await self.concepts.delete_concept(name)
