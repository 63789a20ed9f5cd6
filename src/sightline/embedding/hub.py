"""Model downloads from the Hugging Face hub, which is contacted only on a local cache miss."""

from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

from huggingface_hub import errors, get_cached_repo_tree, resolve_revision, snapshot_download

from sightline.embedding.hub_timeouts import clamp_hub_timeouts
from sightline.errors import BadConfig, ServiceUnavailable, quote_value


def list_files(model: str, revision: str | None) -> tuple[str, list[str]]:
    """Return the commit that `revision` resolved to when first fetched, and its file names."""
    clamp_hub_timeouts()
    with _translate_hub_errors(model):
        try:
            commit = resolve_revision(model, revision=revision, local_files_only=True).resolved
        except errors.RevisionResolutionError:
            commit = resolve_revision(model, revision=revision).resolved
        try:
            files = get_cached_repo_tree(model, revision=commit)
        except errors.CachedRepoTreeNotFoundError:
            snapshot_download(model, revision=commit, allow_patterns="config.json")
            files = get_cached_repo_tree(model, revision=commit)
        return commit, [file.path for file in files]


def download_files(model: str, commit: str, file_names: list[str]) -> Path:
    """Return the cache directory that contains `file_names` of `model` at `commit`."""

    def fetch_snapshot(offline: bool) -> Path:
        return Path(
            snapshot_download(
                model, revision=commit, allow_patterns=file_names, local_files_only=offline
            )
        )

    clamp_hub_timeouts()
    with _translate_hub_errors(model):
        try:
            return fetch_snapshot(offline=True)
        except errors.LocalEntryNotFoundError:
            return fetch_snapshot(offline=False)


@contextmanager
def _translate_hub_errors(model: str) -> Iterator[None]:
    """Raise `BadConfig` for an unknown `model` or revision, and otherwise `ServiceUnavailable`."""
    try:
        yield
    except errors.RevisionNotFoundError:
        raise BadConfig(f"embedding.revision is not a revision of {quote_value(model)}.") from None
    except (errors.RepositoryNotFoundError, errors.HFValidationError):
        message = (
            f"embedding.model {quote_value(model)} is neither a directory nor a model on the hub."
        )
        raise BadConfig(message, "A private or gated model needs HF_TOKEN.") from None
    except Exception as error:  # from the network, the disk, or either hub client
        root_error = error.__cause__ or error  # Its message may contain a signed URL.
        response = getattr(root_error, "response", None)
        cause = type(root_error).__name__ if response is None else f"status {response.status_code}"
        message = f"could not download the embedding model {quote_value(model)} ({cause})."
        raise ServiceUnavailable(
            message, "Try again, or set embedding.model to a local directory."
        ) from None
