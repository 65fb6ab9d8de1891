"""Finds or downloads the files of pretrained models.

Every file is pinned to a revision and a digest, since a describer's vectors must never change. The network
is used only for a file that is neither in the user's weights directory nor in the Hugging Face cache.
"""

import hashlib
import os
import sys
from dataclasses import dataclass
from functools import cache
from pathlib import Path
from typing import Any

from topclass.errors import InputError

WEIGHTS_VARIABLE = "TOPCLASS_WEIGHTS"


@dataclass(frozen=True)
class ModelFile:
    """One file of a Hugging Face repository, at one commit."""

    repository: str
    revision: str
    name: str
    size_bytes: int
    sha256: str

    @property
    def repository_url(self) -> str:
        """The page that lists the repository's files at `revision`."""
        return f"https://huggingface.co/{self.repository}/tree/{self.revision}"

    @property
    def relative_path(self) -> Path:
        """The file's path in a weights directory."""
        return Path(self.repository.partition("/")[2], self.name)


def fetch_model_file(file: ModelFile) -> Path:
    """Return the local path of `file`, downloading it on first use.

    Raises:
        InputError: The file cannot be downloaded, or the weights directory has no intact copy of it.
    """
    if directory := os.environ.get(WEIGHTS_VARIABLE):
        path = Path(directory).expanduser() / file.relative_path
        _verify_digest(file, path)
        return path
    # The hub client reads this variable when it is imported.
    os.environ["HF_HUB_DISABLE_TELEMETRY"] = "1"
    from huggingface_hub import try_to_load_from_cache

    cached_path = try_to_load_from_cache(file.repository, file.name, revision=file.revision)
    return Path(cached_path) if isinstance(cached_path, str) else _download_file(file)


def _download_file(file: ModelFile) -> Path:
    from huggingface_hub import constants, hf_hub_download
    from tqdm import tqdm

    class LineProgress(tqdm):
        """Prints whole lines, which suit a log and do not overwrite the caller's own progress bar."""

        def __init__(self, **options: Any) -> None:
            super().__init__(**options | {"desc": file.name, "mininterval": 3, "leave": False, "ncols": 0})

        def display(self, msg: str | None = None, pos: int | None = None) -> None:
            if self.n and msg is None:
                print(self, file=sys.stderr)

    print(
        f"Downloading {file.name} of {file.repository} ({file.size_bytes / 1e6:,.0f} MB) "
        f"to {constants.HF_HUB_CACHE}. This happens once.",
        file=sys.stderr,
    )
    try:
        return Path(
            hf_hub_download(file.repository, file.name, revision=file.revision, tqdm_class=LineProgress)
        )
    except Exception as error:  # the hub client, httpx and the Xet client share no base class
        raise InputError(
            f"{file.repository} could not be downloaded; connect to the internet for its first use, or save "
            f"the files of {file.repository_url} in DIRECTORY/{file.relative_path.parent} and set "
            f"{WEIGHTS_VARIABLE}=DIRECTORY, or create the collection with --describer colour-gabor, which "
            f"needs no download. The hub client reported: {error}"
        ) from None


@cache
def _verify_digest(file: ModelFile, path: Path) -> None:
    remedy = f"copy {file.name} there from {file.repository_url}, or unset {WEIGHTS_VARIABLE}"
    try:
        with path.open("rb") as stream:
            digest = hashlib.file_digest(stream, "sha256").hexdigest()
    except OSError as error:
        raise InputError(f"cannot read {path}: {error.strerror}; {remedy}") from None
    if digest != file.sha256:
        raise InputError(f"{path} has the SHA-256 digest {digest}, not {file.sha256}; {remedy}")
