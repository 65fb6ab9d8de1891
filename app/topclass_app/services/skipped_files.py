"""Summarises, by kind, the files that `topclass add` found but did not index."""

from collections import Counter, defaultdict
from collections.abc import Iterable, Mapping
from pathlib import Path

_SUFFIXES_BY_KIND = {
    "camera RAW": ".3fr .arw .cr2 .cr3 .crw .dng .erf .iiq .mrw .nef .nrw .orf .pef .raf .raw .rw2 .rwl .sr2 "
    ".srf .srw .x3f",
    "video": ".3gp .avi .m2ts .m4v .mkv .mov .mp4 .mpeg .mpg .mts .webm .wmv",
    "unsupported image": ".ai .eps .exr .ico .jxl .psd .svg .tga .xcf",
    "archive": ".7z .bz2 .gz .rar .tar .tgz .xz .zip .zst",
}
_KINDS_BY_SUFFIX = {suffix: kind for kind, text in _SUFFIXES_BY_KIND.items() for suffix in text.split()}
_MAX_LISTED_SUFFIXES = 4


def count_by_suffix(paths: Iterable[Path]) -> dict[str, int]:
    """Return the number of `paths` with each lower-case suffix, in the order of the suffixes."""
    return dict(sorted(Counter(path.suffix.lower() for path in paths).items()))


def format_skipped_files(counts_by_suffix: Mapping[str, int]) -> str:
    """Return a list such as "12 camera RAW (.cr2, .nef), 3 video (.mp4)", the largest counts first."""
    suffixes_by_kind = defaultdict(list)
    counts_by_kind: Counter[str] = Counter()
    for suffix, count in Counter(counts_by_suffix).most_common():
        kind = _KINDS_BY_SUFFIX.get(suffix, "other")
        suffixes_by_kind[kind].append(suffix or "no extension")
        counts_by_kind[kind] += count
    clauses = []
    for kind, count in counts_by_kind.most_common():
        suffixes = suffixes_by_kind[kind]
        if len(suffixes) > _MAX_LISTED_SUFFIXES:
            suffixes = [*suffixes[:_MAX_LISTED_SUFFIXES], "..."]
        clauses.append(f"{count:,} {kind} ({', '.join(suffixes)})")
    return ", ".join(clauses)
