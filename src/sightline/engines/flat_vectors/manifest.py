"""The file that lists an index's segments and their lengths. Replacing it is the commit."""

import os
from collections.abc import Sequence
from pathlib import Path
from typing import Annotated, Literal, NamedTuple

from pydantic import BaseModel, Field, PositiveInt, ValidationError

from sightline.engines.flat_vectors.segment import Segment, open_segment

FILE_NAME = "manifest.json"


class _Manifest(BaseModel):
    format: Literal[2]  # An index of another format counts as lost, and is rebuilt.
    dimensions: PositiveInt
    lengths: dict[Annotated[str, Field(pattern=r"^\w+\.segment$")], PositiveInt]


class Snapshot(NamedTuple):
    """The state of an index at one commit."""

    manifest: bytes = b""
    segments: Sequence[Segment] = ()


def load_snapshot(directory: Path, open_segments: Sequence[Segment] = ()) -> Snapshot:
    """Return the last commit. For `open_segments`, only the new deletes are read."""
    manifest = (directory / FILE_NAME).read_bytes()
    while True:
        try:
            return Snapshot(manifest, _open_segments(directory, manifest, open_segments))
        except FileNotFoundError:
            # A merge may have replaced the segment since the manifest was read.
            previous, manifest = manifest, (directory / FILE_NAME).read_bytes()
            if manifest == previous:
                raise


def _open_segments(
    directory: Path, manifest_json: bytes, open_segments: Sequence[Segment]
) -> list[Segment]:
    try:
        manifest = _Manifest.model_validate_json(manifest_json)
    except ValidationError:
        raise ValueError(f"{FILE_NAME} is corrupt, or has another format version") from None
    segments_by_name = {segment.path.name: segment for segment in open_segments}
    segments = []
    for name, length in manifest.lengths.items():
        segment = segments_by_name.get(name) or open_segment(directory / name, manifest.dimensions)
        segments.append(segment.load_deletes(length))
    return segments


def write_manifest(directory: Path, dimensions: int, segments: Sequence[Segment]) -> None:
    """Atomically commit `segments`, whose files must already be synced to disk."""
    lengths = {segment.path.name: segment.length for segment in segments}
    temporary_path = directory / "manifest.draft"
    temporary_path.write_text(
        _Manifest(format=2, dimensions=dimensions, lengths=lengths).model_dump_json()
    )
    sync_to_disk(temporary_path)
    sync_to_disk(directory)  # makes the names of new segments durable
    temporary_path.replace(directory / FILE_NAME)
    sync_to_disk(directory)


def sync_to_disk(path: Path) -> None:
    descriptor = os.open(path, os.O_RDONLY)
    try:
        os.fsync(descriptor)
    finally:
        os.close(descriptor)
