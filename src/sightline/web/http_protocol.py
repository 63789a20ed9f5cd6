"""uvicorn's httptools protocol, with a limit on the size of a request's line and headers."""

from uvicorn.protocols.http.httptools_impl import HttpToolsProtocol

# Enough for a query of limits.query_characters with limits.filter_values values.
MAX_REQUEST_HEAD_BYTES = 256 * 1024


class BoundedHttpProtocol(HttpToolsProtocol):
    """Answers 400 once an incomplete request head exceeds `MAX_REQUEST_HEAD_BYTES`.

    httptools itself buffers a head of any size, but rejects a URL of more than 64 kB.
    """

    _head_byte_count: int | None = None  # None while no head is being received

    def data_received(self, data: bytes | memoryview) -> None:
        was_in_head = self._head_byte_count is not None
        super().data_received(data)
        # The data in which a head starts may end with the body of the previous request.
        if was_in_head and self._head_byte_count is not None:
            self._head_byte_count += len(data)
            if self._head_byte_count > MAX_REQUEST_HEAD_BYTES and not self.transport.is_closing():
                self.send_400_response(f"The request head exceeds {MAX_REQUEST_HEAD_BYTES} bytes.")

    def on_message_begin(self) -> None:
        super().on_message_begin()
        self._head_byte_count = 0

    def on_headers_complete(self) -> None:
        self._head_byte_count = None
        self.url, _, query_string = self.url.partition(b"?")
        super().on_headers_complete()
        # The application's task has been created, and starts after this callback returns.
        self.scope["query_string"] = query_string.partition(b"#")[0]
