"""The surfaces of examples/assistant."""

import runpy
import subprocess
import sys

from tests.support.paths import REPOSITORY_ROOT
from tests.support.search import search_ids

EXAMPLE = REPOSITORY_ROOT / "examples/assistant"


def test_search_spans_all_surfaces_and_applies_each_access_rule(create_environment, servers):
    environment, chroma_url = (
        create_environment(),
        servers.get_settings("chromadb")["chromadb"]["url"],
    )
    environment.execute((EXAMPLE / "schema.sql").read_text())
    output = subprocess.check_output(
        [sys.executable, EXAMPLE / "surfaces.py", "2", "why is the shore crumbling"],
        cwd=environment.directory,
        env=environment.variables
        | {"SIGHTLINE_DATABASE_URL": environment.url, "CHROMA_URL": chroma_url},
        text=True,
    )
    assert output.startswith("document 1 ") and "cliffs" in output.split("document")[1]

    create_app = runpy.run_path(str(EXAMPLE / "surfaces.py"))["create_app"]
    with create_app(environment.url, chroma_url, path=environment.index_directory) as app:

        def list_result_types(user):
            page = app.search("lighthouse", actor=user)
            assert page.degraded == []
            return sorted(result.resource_type for result in page.results)

        assert list_result_types(1) == [
            "conversation",
            "document",
            "document",
            "draft",
            "history",
            "node",
        ]
        assert list_result_types(2) == ["conversation", "document", "node"]
        assert list_result_types(3) == ["history"]
        environment.execute("INSERT INTO history (user_id, entry) VALUES (2, 'quokka')")
        assert search_ids(app, "quokka", 2, types="history") == {"3"}
        assert environment.fetch_value("SELECT count(*) FROM sightline.outbox") == 1, (
            "no worker was needed"
        )
        assert [surface.name for surface in app.surfaces() if not surface.enabled] == ["audit"]
        app.uninstall()
