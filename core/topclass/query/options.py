"""Validates the options of `top_k` for the library, the command line, Kafka and HTTP."""

import math
from collections.abc import Iterable, Mapping
from dataclasses import dataclass
from typing import Any, Literal, TypedDict

from topclass import limits
from topclass.data.rows import Attributes, Id
from topclass.data.validation import collect_items, validate_count, validate_id, validate_ids, validate_number
from topclass.errors import InputError
from topclass.query.filters import Condition, parse_where, serialize_conditions

STRATEGIES = ("guided", "neighbours", "exact")
ORDERS = ("best", "uncertain")


class Options(TypedDict, total=False):
    """The keyword options of `top_k`.

    Attributes:
        strategy: The search algorithm.
        s: The number of neighbours per positive support vector, for the `neighbours` strategy.
        ks: For `neighbours` on an index with several positions: the references of each support vector.
        mpd: For the same: the maximum difference between the positions of a reference that counts.
        amp: For the same: `amp * s` rows are reranked by distance for each support vector.
        target_recall: The expected fraction of the true results at which `guided` stops. 1 runs `exact`.
        where: Conditions on attributes, all of which must hold.
        exclude: Ids to omit.
        min_score: The lowest score to return.
        include: The attribute names to return, or True for all.
        order: "best" for the highest scores, or "uncertain" for those nearest to zero.
        after: The `Result.cursor` of the previous page.
    """

    strategy: Literal["guided", "neighbours", "exact"]
    s: int
    ks: int
    mpd: int
    amp: int
    target_recall: float
    where: Mapping[str, Any] | None
    exclude: Iterable[Id] | None
    min_score: float | None
    include: bool | str | Iterable[str] | None
    order: Literal["best", "uncertain"]
    after: tuple[float, str] | None


@dataclass(frozen=True)
class Query:
    """The validated `Options` and k. Create one with `parse`."""

    k: int = 100
    strategy: str = "guided"
    s: int = 100
    ks: int = 3
    mpd: int = 15
    amp: int = 35
    target_recall: float = 0.99
    where: tuple[Condition, ...] = ()
    exclude: tuple[str, ...] = ()
    min_score: float | None = None
    include: Literal[True] | tuple[str, ...] = ()
    order: str = "best"
    after: tuple[float, str] | None = None

    @classmethod
    def parse(cls, options: Mapping[str, Any]) -> Query:
        """Validate keyword arguments or a decoded request. A value of None selects the default.

        Raises:
            InputError: An option is unknown or invalid.
        """
        if unknown_names := options.keys() - _VALIDATORS.keys():
            raise InputError(
                f"there is no option {unknown_names.pop()!r:.80}; the options are {', '.join(OPTIONS)}"
            )
        return cls(**{name: _VALIDATORS[name](value) for name, value in options.items() if value is not None})

    def to_json(self) -> dict[str, Any]:
        """Return the options that differ from the defaults, as `parse` accepts them."""
        payload = {name: value for name, value in vars(self).items() if value != getattr(Query, name)}
        if self.where:
            payload["where"] = serialize_conditions(self.where)
        return payload

    @property
    def max_rank_score(self) -> float:
        """The rank score of the cursor `after`, or infinity."""
        return self.compute_rank_scores(self.after[0]) if self.after else math.inf

    def select_attributes(self, attributes: Attributes) -> Attributes:
        """Return those of a row's `attributes` that `include` names."""
        if self.include is True:
            return attributes
        return {name: attributes[name] for name in self.include if name in attributes}

    def compute_rank_scores(self, scores: Any) -> Any:
        """Map a score, or an array of scores, to the value that `order` ranks in descending order."""
        return -abs(scores) if self.order == "uncertain" else scores


def collect_models(models: Any) -> list[Any]:
    """Return the argument of `search_batch` as a list, or raise `InputError` if it is not a collection."""
    if isinstance(models, str | bytes | Mapping) or not isinstance(models, Iterable):
        raise InputError(f"models is a {type(models).__name__}; pass a list of models, or use top_k for one")
    return collect_items("the count of models", models, limits.MAX_BATCH_MODELS, "search in several batches")


def _validate_choice(name: str, value: Any, choices: tuple[str, ...]) -> str:
    if not isinstance(value, str) or value not in choices:
        raise InputError(f"there is no {name} {value!r:.80}; choose from {', '.join(choices)}")
    return value


def _validate_exclude(ids: Any) -> tuple[str, ...]:
    if isinstance(ids, Iterable) and not isinstance(ids, str | bytes):
        ids = collect_items("the count of excluded ids", ids, limits.MAX_EXCLUDE, "filter with where")
    return tuple(validate_ids(ids))


def _validate_include(names: Any) -> Literal[True] | tuple[str, ...]:
    if isinstance(names, bool):
        return names or ()
    if isinstance(names, str) or not isinstance(names, Iterable):
        names = [names]
    names = tuple(collect_items("the count of included names", names, limits.MAX_FILTER_VALUES, "pass true"))
    if not all(isinstance(name, str) for name in names):
        raise InputError("include holds something other than text; pass attribute names, or true for all")
    return names


def _validate_cursor(cursor: Any) -> tuple[float, str]:
    if not isinstance(cursor, list | tuple) or len(cursor) != 2:
        raise InputError("after is not a pair; pass the score and the id of the last result seen")
    return validate_number("the score in after", cursor[0]), validate_id(cursor[1], "the id in after")


def _validate_target_recall(value: Any) -> float:
    if not 0 < (target_recall := validate_number("target_recall", value)) <= 1:
        raise InputError(f"target_recall is {value}; pass a fraction above 0 and at most 1, such as 0.999")
    return target_recall


_VALIDATORS: dict[str, Any] = {
    "k": lambda value: validate_count("k", value, limits.MAX_K),
    "strategy": lambda value: _validate_choice("strategy", value, STRATEGIES),
    "s": lambda value: validate_count("s", value, limits.MAX_S),
    "ks": lambda value: validate_count("ks", value, limits.MAX_POSITIONS),
    "mpd": lambda value: validate_count("mpd", value, limits.MAX_POSITIONS),
    "amp": lambda value: validate_count("amp", value, limits.MAX_AMP),
    "target_recall": _validate_target_recall,
    "where": parse_where,
    "exclude": _validate_exclude,
    "min_score": lambda value: validate_number("min_score", value),
    "include": _validate_include,
    "order": lambda value: _validate_choice("order", value, ORDERS),
    "after": _validate_cursor,
}
OPTIONS = tuple(_VALIDATORS)
