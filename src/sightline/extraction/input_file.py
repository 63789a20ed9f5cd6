"""Makes one private copy of a file, so that the bytes that are scanned are those extracted."""

import errno
import io
import os
import stat
import threading
from pathlib import Path
from typing import IO

from sightline.config.files import MEGABYTE
from sightline.content.passages import UnreadableContent
from sightline.errors import BadConfig
from sightline.extraction.sandbox import raise_if_stopped

_NOT_FOUND_ERRNOS = (errno.ENOENT, errno.ENOTDIR, errno.ELOOP, errno.ENAMETOOLONG)


def copy_content(
    content: bytes | str,
    upload_directory: Path | None,
    max_megabytes: float,
    destination: IO[bytes],
    stop: threading.Event,
) -> None:
    """Copy `content`, bytes or a path under `upload_directory`, to `destination`.

    Raises `UnreadableContent` if it is missing, empty or larger than `max_megabytes`.
    """
    with (
        _open_upload(upload_directory, content)
        if isinstance(content, str)
        else io.BytesIO(content) as file
    ):
        size = file.seek(0, os.SEEK_END)
        if size > max_megabytes * MEGABYTE:
            raise UnreadableContent(f"The file is too large: the limit is {max_megabytes:g} MB.")
        if not size:
            raise UnreadableContent("The file is empty.")
        file.seek(0)
        while chunk := file.read(min(MEGABYTE, size - destination.tell())):
            raise_if_stopped(stop)
            destination.write(chunk)
    destination.flush()


def _open_upload(upload_directory: Path | None, path: str) -> IO[bytes]:
    """Open `path`, which must resolve to a regular file inside `upload_directory`."""
    if upload_directory is None:
        raise BadConfig(
            "a file is referenced by path, but files.folder is not set.",
            "Set it to the upload directory.",
        )
    root = Path(os.path.realpath(upload_directory))
    if not root.is_dir():
        raise BadConfig(f"files.folder names {upload_directory}, which is not a directory.")
    try:
        target = Path(os.path.realpath(root / path))
        if not target.is_relative_to(root):
            raise UnreadableContent("The file's path leads outside the upload directory.")
        return _open_without_symlinks(root, target.relative_to(root).parts or (".",))
    except (ValueError, OSError) as error:
        if isinstance(error, OSError) and error.errno not in _NOT_FOUND_ERRNOS:
            raise
        raise UnreadableContent("There is no file at that path.") from None


def _open_without_symlinks(root: Path, components: tuple[str, ...]) -> IO[bytes]:
    """Open `components` one by one, since any may have become a symlink after resolution."""
    directory_fd = os.open(root, os.O_RDONLY | os.O_DIRECTORY)
    try:
        for component in components[:-1]:
            child_fd = os.open(
                component, os.O_RDONLY | os.O_DIRECTORY | os.O_NOFOLLOW, dir_fd=directory_fd
            )
            os.close(directory_fd)
            directory_fd = child_fd
        # Check before opening, which can activate a device, and after, since it may have been
        # replaced.
        _require_regular_file(os.stat(components[-1], dir_fd=directory_fd, follow_symlinks=False))
        file_fd = os.open(
            components[-1], os.O_RDONLY | os.O_NOFOLLOW | os.O_NONBLOCK, dir_fd=directory_fd
        )
    finally:
        os.close(directory_fd)
    try:
        _require_regular_file(os.fstat(file_fd))
    except UnreadableContent:
        os.close(file_fd)
        raise
    return os.fdopen(file_fd, "rb")


def _require_regular_file(file_status: os.stat_result) -> None:
    if not stat.S_ISREG(file_status.st_mode):
        raise UnreadableContent("The path does not name a regular file.")
