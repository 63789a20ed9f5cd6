"""The npm package: its generated types, and its use from a new project."""

import json
import sys

from sightline import create_api
from tests.support.chat import ANA
from tests.support.typescript import CLIENT_DIRECTORY, require_built_client, run_program
from tests.support.web import TOKENS, serve_asgi

PROGRAM = """
import { Sightline, type SightlineError } from "sightline-search";

const client = new Sightline({ url: "URL", token: async () => "TOKEN" });
const page = await client.search({ q: "a+b plan", total: true, filters: { channelIds: [1, 2] } });
const pages = await client.multiSearch([{ q: "plan", limit: 1 }, { q: "absent" }]);
const { suggestions } = await client.suggest({ q: "pla" });
const { fullText } = await client.open("message", page.results[0].id);
const code = await client.open("message", "2").catch((error: SightlineError) => error.code);
const counts = pages.map(({ results }) => results.length);
console.log(JSON.stringify([page.total?.value, counts, suggestions, fullText, code]));
"""


def test_generated_types_are_current(tmp_path):
    require_built_client()
    description = run_program(sys.executable, "describe_api.py")
    generator = CLIENT_DIRECTORY / "node_modules/.bin/openapi-typescript"
    run_program(generator, "--output", tmp_path / "schema.ts", input=description)
    expected = (tmp_path / "schema.ts").read_text()
    assert (CLIENT_DIRECTORY / "src/schema.ts").read_text() == expected, "run `npm run generate`"


def test_packed_client_works_in_a_new_project(environment, tmp_path):
    require_built_client()
    environment.insert_messages("a+b plan")
    environment.insert_messages("a+b plan", channel=3)
    # The `prepack` script would rewrite the files that other tests serve.
    run_program("npm", "pack", "--silent", "--ignore-scripts", "--pack-destination", tmp_path)
    [archive] = tmp_path.glob("*.tgz")
    (tmp_path / "package.json").write_text('{"type": "module"}')
    run_program("npm", "install", "--offline", "--no-audit", archive, cwd=tmp_path)
    with serve_asgi(create_api(environment.create_synced_app(), TOKENS)) as url:
        program = PROGRAM.replace("URL", url).replace("TOKEN", TOKENS.issue(ANA))
        (tmp_path / "main.ts").write_text(program)
        compiler = CLIENT_DIRECTORY / "node_modules/.bin/tsc"
        run_program(compiler, "--strict", "--module", "nodenext", "main.ts", cwd=tmp_path)
        output = run_program("node", "main.js", cwd=tmp_path)
    assert json.loads(output) == [1, [1, 0], [{"text": "plan"}], "a+b plan", "not_found"]
