"""A TCP proxy that simulates an outage of a test server."""

import socket
import socketserver
import threading
from contextlib import contextmanager, suppress
from urllib.parse import urlsplit


class TcpProxy(socketserver.ThreadingTCPServer):
    """Forwards connections to the server at `url`, except during an outage."""

    daemon_threads = True

    def __init__(self, url):
        super().__init__(("127.0.0.1", 0), None)
        target = urlsplit(url)
        self.url = target._replace(netloc=f"127.0.0.1:{self.server_address[1]}").geturl()
        self._target = target.hostname, target.port
        self._clients = set()
        self._is_down = False

    def __enter__(self):
        threading.Thread(target=self.serve_forever, args=(0.02,), daemon=True).start()
        return self

    def __exit__(self, *exception):
        self.shutdown()
        self.server_close()

    @contextmanager
    def simulate_outage(self):
        """Close the open connections, and every new one, until the context exits."""
        self._is_down = True
        for client in list(self._clients):
            with suppress(OSError):
                client.shutdown(socket.SHUT_RDWR)
        try:
            yield
        finally:
            self._is_down = False

    def finish_request(self, client, address):
        self._clients.add(client)
        if not self._is_down:
            with socket.create_connection(self._target) as server:
                threading.Thread(target=_copy_stream, args=(server, client), daemon=True).start()
                _copy_stream(client, server)
        self._clients.discard(client)


def _copy_stream(source, sink):
    with suppress(OSError):
        sink.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
        while data := source.recv(65536):
            sink.sendall(data)
    with suppress(OSError):
        sink.shutdown(socket.SHUT_RDWR)
