"""Schemathesis calls every route as an admin, and checks it against the OpenAPI document."""

import os
import re
import subprocess
import sys
from dataclasses import replace
from pathlib import Path

from sightline import Limits, create_api
from sightline.web.http_protocol import BoundedHttpProtocol
from tests.support.chat import ANA, FACETED_MESSAGE, declare_table
from tests.support.web import TOKENS, build_auth_headers, serve_asgi

MAX_EXAMPLES = os.environ.get("SIGHTLINE_API_EXAMPLES", "25")
# Existing names and keys, so that requests pass validation.
CONFIG = """
[dictionaries.surfaces]
values = ["message", "lesson"]

[dictionaries.keys]
values = ["1", "2"]

[dictionaries.words]
values = ["plan", "plan -x OR y"]

[parameters]
"path.type" = { dictionary = "surfaces", probability = 0.8 }
"query.surface" = { dictionary = "surfaces", probability = 0.8 }
"path.id" = { dictionary = "keys", probability = 0.6 }
"query.key" = { dictionary = "keys", probability = 0.6 }
"query.q" = { dictionary = "words", probability = 0.6 }
"""


def test_every_response_conforms_to_the_openapi_document(environment):
    admin_headers = build_auth_headers(ANA, sightline=["admin"])
    environment.insert_messages("the plan", count=30)
    environment.execute("CREATE TABLE lesson AS SELECT 1 id, E'# Plan\\n\\nA plan.' content")
    environment.execute("ALTER TABLE lesson ADD PRIMARY KEY (id)")
    lesson = declare_table("lesson", text=[], chunks={"column": "content", "format": "markdown"})
    # Each filter adds seven parameters to two routes.
    message = replace(FACETED_MESSAGE, filters={"fromUserIds": "author_id", "likes": "likes"})
    api = create_api(
        environment.create_synced_app(message, lesson, limits=Limits(searches_per_minute=0)),
        TOKENS,
    )
    (environment.directory / "schemathesis.toml").write_text(CONFIG)
    with serve_asgi(api, http=BoundedHttpProtocol) as url:
        process = subprocess.run(
            [
                *(Path(sys.executable).parent / "schemathesis", "run", f"{url}/openapi.json"),
                *(
                    "--header",
                    f"Authorization: {admin_headers['Authorization']}",
                ),
                *("--seed", "1", "--max-examples", MAX_EXAMPLES, "--phases", "coverage,fuzzing"),
                # A schema cannot express which cursors, keys or parameter combinations are valid.
                *("--checks", "all", "--exclude-checks", "positive_data_acceptance"),
                *("--suppress-health-check", "all", "--generation-database", "none"),
            ],
            cwd=environment.directory,
            capture_output=True,
            text=True,
        )
    assert process.returncode == 0, process.stdout + process.stderr
    operation_count = sum(map(len, api.openapi()["paths"].values()))
    assert re.search(rf"Tested: {operation_count}\b", process.stdout), process.stdout
