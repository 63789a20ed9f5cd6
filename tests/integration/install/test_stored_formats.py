"""Golden values that `install` stores. The rules of tests/unit/test_stored_formats.py apply."""

import pytest

from sightline.config.embedding import Embedding
from sightline.config.surface import Chunks
from tests.support.chat import declare_table
from tests.support.model_api import serve_model_api
from tests.support.model_stub import ModelStub

pytestmark = pytest.mark.unmigrated
ARTICLES_SQL = """
CREATE TABLE articles (
    id int, edition text, title text, summary text, format text, content bytea, revision int,
    tags text[], language text, tenant_id int, channel_id int, created_at timestamptz,
    PRIMARY KEY (id, edition)
);
INSERT INTO articles VALUES (
    1, 'a', 'Tomatoes', '*Full* sun', 'markdown', '# Care\n\nWater weekly.', 3,
    '{red,green}', 'en', 7, 2, '2024-01-02 03:04:05+00'
)
"""


def test_declaration_digest_pipeline_keys_and_content_hash(environment):
    """The surface has a composite key, an array and every optional column that a hash covers."""
    environment.execute(ARTICLES_SQL)
    declaration = declare_table(
        "articles",
        key=["id", "edition"],
        title="title",
        text=["summary"],
        formats={"summary": "markdown"},
        time="created_at",
        language_column="language",
        synonym_tenant="tenant_id",
        group="id",
        filters={"tags": "tags"},
        index_type="both",
        chunks=Chunks(
            column="content", format_column="format", context=["edition"], revision="revision"
        ),
        access={
            "scope": "channel_id",
            "scopes": "SELECT channel_id FROM members WHERE user_id = :actor",
        },
    )
    with serve_model_api(ModelStub().application) as url:
        embedding = Embedding(provider="openai", url=url, model="stub", max_tokens=500)
        environment.create_synced_app(declaration, embedding=embedding)
    definition = environment.fetch_value("SELECT layout FROM sightline.index")
    [(input_hash, data)] = environment.execute("SELECT stamp, data FROM sightline.derivation")
    actual = {
        "digest": definition["digest"],
        "text_pipeline_key": definition["content"]["recipe"],
        "vector_pipeline_key": definition["vectors"]["recipe"],
        "vector_input_hash": input_hash,
        "vector_data": data.hex(),
        "content_hash": environment.fetch_value("SELECT content_hash FROM sightline.receipt"),
    }
    assert actual == {
        # It includes EXTRACTOR_VERSION, since a row of this surface may be a file.
        "digest": "3053ee434c12fc3c463ecc34bf0e98d354454ec4291147e2e94525ac45f79815",
        "text_pipeline_key": "text 1 content c876dece47ae62f979e09e11bc0edcbf",
        "vector_pipeline_key": (
            "vectors 1 be8125071bc16257652292f79985cac7 46ba899db8e3d60b4346b6057bb42a73"
        ),
        "vector_input_hash": "d4fe4d493ffaabee",
        "vector_data": (
            "d86acc8f130fc594003c00000000000000000000cca2586da5b5bd86003c00000000000000000000"
        ),
        "content_hash": 713648359387122185,
    }
