"""Writes the demo's temporary sightline.toml, which other commands can also use."""

import fcntl
import json
import os
import re
import tempfile
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager, suppress
from itertools import count
from pathlib import Path

from sightline.config.embedding import Embedding
from sightline.errors import BadConfig, SightlineError

_HEADER = "# Written by `sightline demo`, and removed when it stops.\n"
_VECTOR_INDEX_TYPE = re.compile(r'^index_type *= *"(?:vector|both)"', re.MULTILINE)
_DOWNLOAD_TIMEOUT = 300


def disable_vectors_without_model(config: Path) -> str | None:
    """If the embedding model is unavailable, make `config` text-only and return a warning."""
    from sightline.embedding.embedder import get_embedder, resolve_model_identity

    declarations = config.read_text(encoding="utf-8")
    try:
        if _VECTOR_INDEX_TYPE.search(declarations):
            get_embedder(resolve_model_identity(Embedding())).embed_query(
                "ready", _DOWNLOAD_TIMEOUT
            )
    except SightlineError as error:
        config.write_text(
            _VECTOR_INDEX_TYPE.sub('index_type = "text"', declarations), encoding="utf-8"
        )
        return f"Searching by words alone, not by meaning: {error.message}"
    return None


@contextmanager
def write_temporary_config(preferred_path: Path, url: str, declarations: str) -> Iterator[Path]:
    """Write `declarations` with the database `url`, yield the file's path, and then delete it.

    If another demo has locked `preferred_path`, a numbered sibling is used.
    """
    with ExitStack() as stack:
        index_directory = stack.enter_context(
            tempfile.TemporaryDirectory(prefix="sightline-index-")
        )
        settings = (
            f"database.url = {json.dumps(url)}\nengine.path = {json.dumps(index_directory)}\n"
        )
        try:
            if not preferred_path.parent.exists():
                preferred_path.parent.mkdir(parents=True, exist_ok=True)
                stack.callback(_remove_if_empty, preferred_path.parent)
            alternative_paths = (
                preferred_path.with_stem(f"{preferred_path.stem}-{number}") for number in count(2)
            )
            path = preferred_path
            while not _try_lock_config(path, stack):
                path = next(alternative_paths)
            path.write_text(f"{_HEADER}{settings}\n{declarations}", encoding="utf-8")
        except OSError as error:
            hint = "Choose another path with --config."
            raise BadConfig(f"cannot write {preferred_path}: {error.strerror}.", hint) from None
        yield path


def _try_lock_config(path: Path, stack: ExitStack) -> bool:
    """Lock `path` until `stack` closes. Return False if another demo has locked it.

    The kernel releases the lock of a killed process, so its file can be reused.
    """
    existed = path.exists()
    descriptor = os.open(path, os.O_RDWR | os.O_CREAT, 0o600)
    stack.callback(os.close, descriptor)
    try:
        fcntl.flock(descriptor, fcntl.LOCK_EX | fcntl.LOCK_NB)
    except BlockingIOError:
        return False
    if not os.fstat(descriptor).st_nlink:  # Its owner has just exited and deleted it.
        return False
    if existed and os.read(descriptor, len(_HEADER)) != _HEADER.encode():
        raise BadConfig(f"{path} exists, and the demo would overwrite it.")
    stack.callback(path.unlink, missing_ok=True)
    return True


def _remove_if_empty(directory: Path) -> None:
    with suppress(OSError):
        directory.rmdir()
