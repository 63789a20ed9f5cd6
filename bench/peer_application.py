"""The application code that a peer search server needs: scope filter, recheck and HTTP API.

`python -m bench.peer_application PROCESSES` serves the API as `sightline serve` does, with uvicorn
and a JWT.
"""

import json
import os
import sys

from psycopg_pool import ConnectionPool

from bench.queries import Query
from bench.servers import SERVERS
from sightline import Auth
from sightline.postgres.pool import POOL_SIZE
from sightline.web.tokens import Tokens

SERVER_VARIABLE = "BENCH_SERVER"
_PAGE_SIZE = 20
_EXTRA_CANDIDATES = 2  # replace hits that the recheck rejects
_RECHECK = """
SELECT m.id, m.channel_id, m.created_at, u.name
FROM messages m
JOIN channels c ON c.id = m.channel_id AND c.deleted_at IS NULL
LEFT JOIN users u ON u.id = m.author_id
WHERE m.id = ANY(%(ids)s::int8[]) AND m.deleted_at IS NULL
  -- OFFSET 0 keeps this a look-up for each row, however many channels the user has.
  AND EXISTS (SELECT FROM members WHERE user_id = %(actor)s AND channel_id = m.channel_id OFFSET 0)
  AND NOT EXISTS (SELECT FROM blocks b WHERE b.user_id = %(actor)s AND b.blocked_id = m.author_id)
"""


class PeerApplication:
    def __init__(self, server, url):
        self.server = server
        self._scopes = {}
        settings = "-c jit=off -c plan_cache_mode=force_generic_plan"
        options = {"autocommit": True, "prepare_threshold": 0, "options": settings}
        self._pool = ConnectionPool(url, min_size=1, max_size=POOL_SIZE, kwargs=options, open=True)

    def close(self):
        self._pool.close()

    def count_hits(self, query, actor):
        return len(self.search(query, actor))

    def search(self, query, actor):
        snippets = self.server.search(query, self._get_scope(actor), _PAGE_SIZE + _EXTRA_CANDIDATES)
        if not snippets:
            return []
        rows = self._fetch_rows(_RECHECK, {"ids": list(snippets), "actor": actor})
        allowed = {
            key: {
                "id": key,
                "snippet": snippets[key],
                "createdAt": created_at.isoformat(),
                "url": f"/channels/{channel}/{key}",
                "authorName": author,
            }
            for key, channel, created_at, author in rows
        }
        return [allowed[key] for key in snippets if key in allowed][:_PAGE_SIZE]

    def _get_scope(self, actor):
        [(version,)] = self._fetch_rows("SELECT acl_version FROM users WHERE id = %s", [actor])
        if (actor, version) not in self._scopes:
            rows = self._fetch_rows("SELECT channel_id FROM members WHERE user_id = %s", [actor])
            self._scopes[actor, version] = self.server.build_scope_filter(
                [channel for (channel,) in rows]
            )
        return self._scopes[actor, version]

    def _fetch_rows(self, query, parameters):
        with self._pool.connection() as connection:
            return connection.execute(query, parameters).fetchall()


def create_api(shared_state=None):
    from fastapi import FastAPI, Request
    from fastapi.concurrency import run_in_threadpool
    from fastapi.responses import JSONResponse

    name, *address = json.loads(os.environ[SERVER_VARIABLE])
    application = PeerApplication(SERVERS[name](*address), os.environ["SIGHTLINE_DATABASE_URL"])
    api, tokens = FastAPI(), Tokens(Auth(), os.environ["SIGHTLINE_JWT_SECRET"])

    @api.get("/api/v1/search")
    async def search(request: Request):
        actor = int(tokens.verify(request.headers.get("Authorization"))["sub"])
        results = await run_in_threadpool(
            application.search, Query(request.query_params["q"]), actor
        )
        return JSONResponse({"results": results})

    return api


def main():
    from sightline.web import server, supervisor

    listener = server.open_listener("127.0.0.1", 0)
    print(server.get_url(listener), flush=True)
    if (processes := int(sys.argv[1])) == 1:
        server.serve(create_api(), listener)
    else:
        supervisor.serve_in_processes(create_api, listener, processes)


if __name__ == "__main__":
    main()
