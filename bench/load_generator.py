"""Closed-loop HTTP clients on one event loop, which leave most of the CPU time to the servers."""

import asyncio
import json
import re
import time
from contextlib import closing
from itertools import cycle
from urllib.parse import urlsplit

import uvloop

CLIENT_COUNT = 32
# Simultaneous connections would all be accepted by one of a server's processes.
_CONNECT_INTERVAL = 0.003
_CONTENT_LENGTH = re.compile(rb"content-length: *(\d+)", re.IGNORECASE)


def run_concurrent_clients(api, searches, seconds):
    """Repeat `searches` on `api` for `seconds`. Return (ms, hits) samples and error statuses."""
    address = urlsplit(api.url)
    requests = [api.encode_search_request(q, actor) for _, actor, q in searches]
    sample, errors = [], []

    async def run_client(client_index, deadline):
        await asyncio.sleep(client_index * _CONNECT_INTERVAL)
        reader, writer = await asyncio.open_connection(address.hostname, address.port)
        with closing(writer):
            for request in cycle(requests[client_index::CLIENT_COUNT]):
                started = time.perf_counter()
                writer.write(request)
                head = await reader.readuntil(b"\r\n\r\n")
                body = await reader.readexactly(int(_CONTENT_LENGTH.search(head)[1]))
                finished = time.perf_counter()
                if (status := int(head.split()[1])) == 200:
                    sample.append((1000 * (finished - started), len(json.loads(body)["results"])))
                else:
                    errors.append(f"{status} {body[:300]}")
                if finished > deadline:
                    return

    async def run_clients():
        deadline = time.perf_counter() + seconds
        await asyncio.gather(*(run_client(index, deadline) for index in range(CLIENT_COUNT)))

    uvloop.run(run_clients())
    return sample, errors
