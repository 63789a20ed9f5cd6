"""Sign tokens, and serve an ASGI application on loopback."""

import threading
from contextlib import contextmanager

import uvicorn

from sightline import Auth
from sightline.web import server
from sightline.web.tokens import Tokens
from tests.support.environment import SECRET
from tests.support.polling import wait_until

TOKENS = Tokens(Auth(), SECRET)


def build_auth_headers(user, **claims):
    return {"Authorization": f"Bearer {TOKENS.issue(user, claims=claims)}"}


@contextmanager
def serve_asgi(asgi, lifespan="off", **options):
    """Serve `asgi` in a thread, and yield its URL. By default, no lifespan runs."""
    uvicorn_server = uvicorn.Server(
        uvicorn.Config(asgi, log_config=None, lifespan=lifespan, **options)
    )
    with server.open_listener("127.0.0.1", 0) as listener:
        address = server.get_url(listener)
        thread = threading.Thread(target=uvicorn_server.run, args=[[listener]])
        thread.start()
        try:
            wait_until(lambda: uvicorn_server.started)
            yield address
        finally:
            uvicorn_server.should_exit = True
            thread.join()
