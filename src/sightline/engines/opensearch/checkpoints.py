"""An index's commit sequence, stored in one checkpoint entry per shard.

This detects a single shard that was emptied or restored from an older snapshot. Writing the
checkpoints with a refresh also makes all earlier writes searchable, on every copy of every shard.
"""

from collections.abc import Iterable
from itertools import count

from sightline.deadline import Deadline
from sightline.engines.opensearch.client import OpenSearch, encode_ndjson, send_bulk
from sightline.engines.opensearch.responses import OpenSearchError
from sightline.errors import IndexUnavailable

_MAX_SHARDS = 1024


def fetch_commit_sequence(client: OpenSearch, index: str, timeout: float) -> int:
    """Return the lowest checkpoint of `index`, or -1 if a shard has none."""
    return min(_fetch_checkpoints(client, index, timeout).values(), default=-1)


def advance_commit_sequence(
    client: OpenSearch, index: str, timeout: float, min_commit_sequence: int
) -> int:
    """Raise every checkpoint of `index` above the highest, refresh it, and return the new value.

    Raise `IndexUnavailable` if one is below `min_commit_sequence`, so that a commit cannot hide a
    restore.
    """
    deadline = Deadline(timeout)
    while True:
        checkpoints = _fetch_checkpoints(client, index, timeout)
        if min(checkpoints.values(), default=-1) < min_commit_sequence:
            raise build_outdated_error(index, min_commit_sequence)
        commit_sequence = max(checkpoints.values()) + 1
        try:
            _write_checkpoints(client, index, timeout, checkpoints, commit_sequence)
        except OpenSearchError as error:
            # A conflict means that other writers have made two commits since the read.
            if error.error_type != "version_conflict_engine_exception" or deadline.is_expired:
                raise
        else:
            return commit_sequence


def build_outdated_error(index: str, min_commit_sequence: int) -> IndexUnavailable:
    return IndexUnavailable(
        f"the index {index} is older than commit {min_commit_sequence}, "
        "which the database records.",
        "The worker rebuilds it.",
    )


def create_checkpoints(client: OpenSearch, index: str, timeout: float, shard_count: int) -> None:
    """Write commit sequence 0 to each shard, trying ids until one is routed to each."""
    ids_by_shard: dict[int, str] = {}
    candidate_ids = (f"position-{number}" for number in count())
    while len(ids_by_shard) < shard_count:
        entry_id = next(candidate_ids)
        response = client.search_shards(
            index=index, routing=entry_id, request_timeout=Deadline(timeout)
        )
        ids_by_shard.setdefault(response["shards"][0][0]["shard"], entry_id)
    _write_checkpoints(client, index, timeout, ids_by_shard.values(), 0)


def _fetch_checkpoints(client: OpenSearch, index: str, timeout: float) -> dict[str, int]:
    """Return each shard's commit sequence by entry id, or nothing if a shard has no checkpoint."""
    body = {
        "query": {"range": {"position": {"gte": 0}}},
        "size": _MAX_SHARDS,
        "docvalue_fields": ["position"],
    }
    response = client.search(
        index=index,
        body=body,
        allow_partial_search_results=False,
        request_timeout=Deadline(timeout),
    )
    checkpoints = {hit["_id"]: hit["fields"]["position"][0] for hit in response["hits"]["hits"]}
    return checkpoints if len(checkpoints) == response["_shards"]["total"] else {}


def _write_checkpoints(
    client: OpenSearch,
    index: str,
    timeout: float,
    entry_ids: Iterable[str],
    commit_sequence: int,
) -> None:
    """Write and refresh. The value is also the version, so a late write cannot lower it."""
    version = {"version": commit_sequence, "version_type": "external_gte"}
    actions = encode_ndjson(
        line
        for entry_id in entry_ids
        for line in ({"index": {"_id": entry_id, **version}}, {"position": commit_sequence})
    )
    send_bulk(client, index, timeout, actions, refresh=True)
