"""Reads and writes labels as CSV with the columns id and label."""

from collections.abc import Mapping, Sequence

from topclass import limits
from topclass.data.csv_cells import format_csv_rows
from topclass.errors import InputError, NotFoundError
from topclass.files.id_lists import IdEntry, parse_id_list

_LABELS = dict.fromkeys(("positive", "true", "yes", "y", "1", "+1", "1.0"), True) | dict.fromkeys(
    ("negative", "false", "no", "n", "0", "-1", "0.0", "-1.0"), False
)


def format_labels(labels: Mapping[str, bool]) -> str:
    """Return `labels` as CSV, with a header."""
    rows = [(id_, "positive" if label else "negative") for id_, label in labels.items()]
    return format_csv_rows([("id", "label"), *rows])


def parse_label_entries(contents: str | bytes) -> list[IdEntry]:
    """Return the entries of a label file that have a label.

    Raises:
        InputError: The file is malformed, has an unknown label, or has ids but no label.
        LimitError: It has too many labels.
    """
    all_entries = parse_id_list(contents, value_column="label")
    entries = [entry for entry in all_entries if entry.value.strip()]
    if all_entries and not entries:
        raise InputError("the file has no labels; give it the columns id and label")
    limits.require_at_most("the count of labels", len(entries), limits.MAX_LABELS, "import a sample of them")
    for entry in entries:
        if entry.value.strip().lower() not in _LABELS:
            raise InputError(
                f"line {entry.line_number} has the label {entry.value!r:.80}; use positive or negative"
            )
    return entries


def collect_labels(entries: Sequence[IdEntry], row_ids: Sequence[str | None]) -> dict[str, bool]:
    """Return the label of each entry, by its id in `row_ids` or, where that is None, by its name.

    Raises:
        InputError: An id has both labels.
        NotFoundError: No entry is a row of the collection.
    """
    if entries and not any(row_ids):
        raise NotFoundError(
            f"no labelled id is in the collection (the first is {entries[0].name!r:.200}); "
            "check the id column, or add the rows first"
        )
    labels: dict[str, bool] = {}
    for entry, row_id in zip(entries, row_ids, strict=True):
        label = _LABELS[entry.value.strip().lower()]
        if labels.setdefault(row_id or entry.name, label) != label:
            raise InputError(
                f"line {entry.line_number} contradicts an earlier label of {entry.name!r:.200}; remove one"
            )
    return labels
