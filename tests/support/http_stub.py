"""An HTTP server with scripted responses, for injecting faults."""

import threading
import time
from contextlib import contextmanager, suppress
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer


class _Handler(BaseHTTPRequestHandler):
    def do_GET(self):
        server = self.server
        request_body = self.rfile.read(int(self.headers.get("Content-Length", 0)))
        index = min(len(server.requests), len(server.responses) - 1)
        status, body, *headers = server.responses[index]
        server.requests.append((self.headers, request_body))
        if status is None:
            return
        with suppress(ConnectionError):
            self.send_response(status)
            for name, value in headers:
                self.send_header(name, value)
            self.end_headers()
            for chunk in [body] if isinstance(body, bytes) else body:
                self.wfile.write(chunk)
                time.sleep(0.01)

    do_POST = do_GET

    def log_message(self, *_):
        pass


@contextmanager
def run_stub_server(*responses):
    """Yield a server that sends each (status, body) of `responses`, and then repeats the last.

    Any further item of a response is a header, as a name and a value.
    A status of None closes the connection. A body that is not bytes is an iterable of chunks.
    The server has a `url`, and `requests`: the headers and body of each request so far.
    """
    with ThreadingHTTPServer(("127.0.0.1", 0), _Handler) as server:
        server.url = f"http://127.0.0.1:{server.server_port}"
        server.responses, server.requests = responses, []
        threading.Thread(target=server.serve_forever, args=(0.01,), daemon=True).start()
        try:
            yield server
        finally:
            server.shutdown()
