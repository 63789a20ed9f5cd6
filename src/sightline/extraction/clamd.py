"""Virus scanning with clamd. A file is read only after the reply `OK`."""

import io
import socket
import threading
import zipfile
from collections.abc import Callable
from contextlib import suppress
from functools import partial
from typing import IO, TypeVar

from sightline.config.files import parse_clamd_address
from sightline.content.passages import UnreadableContent
from sightline.errors import BadConfig, ServiceUnavailable, quote_value
from sightline.extraction.sandbox import POLL_INTERVAL, TaskDeadline

T = TypeVar("T")

_CLEAN_REPLY = "stream: OK"
_CHUNK_BYTES = 2**18
_MAX_REPLY_BYTES = 4096
_CONNECT_TIMEOUT = 2
_PROBE_ARCHIVE_DEPTH = 128


class ClamdScanner:
    """A client for the clamd at `address`. Each file's scan has `timeout` seconds."""

    def __init__(self, address: str, timeout: float) -> None:
        self._name = f"clamd at {address}"
        self._address = parse_clamd_address(address)
        self._timeout = timeout
        self._reports_limits = False

    def require_clean(self, file: IO[bytes], stop: threading.Event) -> None:
        """Raise `UnreadableContent` unless clamd scans all of `file` and finds nothing."""
        timeout_error = ServiceUnavailable(
            f"{self._name} returned no verdict in {self._timeout:g} seconds."
        )
        deadline = TaskDeadline(stop, self._timeout, timeout_error)
        if not self._reports_limits:
            self._require_limit_alerts(deadline)
        reply = self._scan_file(file, deadline)
        if "Heuristics.Limits.Exceeded.MaxScanTime" in reply:  # This depends on the server's load.
            raise ServiceUnavailable(
                f"{self._name} stopped a scan at its MaxScanTime.",
                f"In clamd.conf, set `MaxScanTime {self._timeout * 1000:.0f}` to match "
                "files.scan_seconds.",
            )
        if "size limit exceeded" in reply or "Heuristics.Limits.Exceeded" in reply:
            raise UnreadableContent("The file is too large or too complex for the virus scanner.")
        if reply != _CLEAN_REPLY:
            signature = reply.removeprefix("stream: ").removesuffix(" FOUND")
            raise UnreadableContent(
                f"The virus scanner found {quote_value(signature)} in the file."
            )

    def _require_limit_alerts(self, deadline: TaskDeadline) -> None:
        """Raise `BadConfig` unless clamd reports files that exceed its limits.

        By default it reports them as clean, and no command returns its settings.
        """
        if self._scan_file(_build_nested_archive(), deadline) == _CLEAN_REPLY:
            hint = "Put `AlertExceedsMax yes` and `ScanArchive yes` in clamd.conf, and restart it."
            raise BadConfig(f"{self._name} passes files that it has not scanned in full.", hint)
        self._reports_limits = True

    def _scan_file(self, file: IO[bytes], deadline: TaskDeadline) -> str:
        """Stream `file` to clamd and return its verdict."""
        try:
            with self._connect() as connection:
                connection.settimeout(POLL_INTERVAL)
                # At its size limit, clamd replies and closes the connection.
                with suppress(BrokenPipeError, ConnectionResetError):
                    _send_file(connection, file, deadline)
                    reply = _read_reply(connection, deadline)
                    return self._validate_reply(reply, fully_sent=True)
                return self._validate_reply(_read_reply(connection, deadline), fully_sent=False)
        except OSError as error:
            cause = error.strerror or "timed out"
            raise ServiceUnavailable(f"cannot reach {self._name}: {cause}.") from None

    def _validate_reply(self, reply: str, fully_sent: bool) -> str:
        """Return `reply` if it is a verdict. A clean verdict is valid only if `fully_sent`."""
        if (
            reply.endswith(" FOUND")
            or "size limit exceeded" in reply
            or (fully_sent and reply == _CLEAN_REPLY)
        ):
            return reply
        raise ServiceUnavailable(
            f"{self._name} could not scan a file: it replied {quote_value(reply)}."
        )

    def _connect(self) -> socket.socket:
        if not isinstance(self._address, str):
            return socket.create_connection(self._address, _CONNECT_TIMEOUT)
        connection = socket.socket(socket.AF_UNIX)
        try:
            connection.settimeout(_CONNECT_TIMEOUT)
            connection.connect(self._address)
        except OSError:
            connection.close()
            raise
        return connection


def _send_file(connection: socket.socket, file: IO[bytes], deadline: TaskDeadline) -> None:
    """Send `file` with the INSTREAM command."""

    def send_all(data: bytes) -> None:
        while data:
            data = data[_retry_on_timeout(partial(connection.send, data), deadline) :]

    file.seek(0)
    send_all(b"zINSTREAM\0")
    while chunk := file.read(_CHUNK_BYTES):
        send_all(len(chunk).to_bytes(4, "big") + chunk)
    send_all(bytes(4))


def _read_reply(connection: socket.socket, deadline: TaskDeadline) -> str:
    """Return the NUL-terminated reply, or an empty string if it is incomplete or too long."""
    reply = b""
    while b"\0" not in reply:
        chunk = _retry_on_timeout(partial(connection.recv, _MAX_REPLY_BYTES), deadline)
        if not chunk or len(reply) > _MAX_REPLY_BYTES:
            return ""
        reply += chunk
    return reply.partition(b"\0")[0].decode(errors="replace")


def _retry_on_timeout(operation: Callable[[], T], deadline: TaskDeadline) -> T:
    """Repeat the socket `operation` until it completes, checking `deadline` between attempts."""
    while True:
        deadline.check()
        with suppress(TimeoutError):
            return operation()


def _build_nested_archive() -> IO[bytes]:
    """Return a ZIP file that is nested deeper than any recursion limit of clamd."""
    file = io.BytesIO(b"Sightline checks that clamd reports its limits.")
    for _ in range(_PROBE_ARCHIVE_DEPTH):
        inner_archive, file = file.getvalue(), io.BytesIO()
        with zipfile.ZipFile(file, "w", zipfile.ZIP_DEFLATED) as archive:
            archive.writestr("inner.zip", inner_archive)
    return file
