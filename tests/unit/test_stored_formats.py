"""Golden values of what release 0.1 stores in Postgres, in engines and in cursors.

A change to one rebuilds indexes or derives content again on upgrade. Do not update a value without
a migration, or a new INDEX_FORMAT or CHUNKER_VERSION and an entry in CHANGELOG.md.
"""

import hashlib
import json
from dataclasses import fields
from types import SimpleNamespace

import pytest
import tantivy
from pydantic import TypeAdapter

from sightline.analysis.match_modes import MatchLevel
from sightline.config.embedding import Embedding, ModelIdentity
from sightline.config.engines import EngineEndpoint, MatchSettings, TypoTolerance
from sightline.config.surface import Chunks
from sightline.content.document_content import pack_passages, unpack_passages
from sightline.content.passages import Passage
from sightline.content.source_text import PlainText
from sightline.engines.chroma import filtering as chroma_metadata
from sightline.engines.meilisearch import documents as meilisearch_entries
from sightline.engines.opensearch import fields as opensearch_fields
from sightline.engines.protocols import IndexSchema, TextDocument, TextFieldType
from sightline.engines.tantivy import fields as embedded_fields
from sightline.engines.vector_protocols import VectorDocument
from sightline.errors import BadRequest
from sightline.postgres.columns import Column, TextColumn
from sightline.postgres.index_definition import ContentColumn, IndexDefinition, VectorDefinition
from sightline.postgres.index_versions import BuildSpec
from sightline.postgres.triggers import ResolvedWatch
from sightline.search.cursor import CursorCipher

JSON_KEYS = {
    IndexDefinition: "digest source key texts language language_column time scopes filters "
    "sorts boost content home match_settings vectors lazy kept_on",
    MatchSettings: "ranking_rules typo_tolerance",
    TypoTolerance: "enabled one_typo two_typos disable_on_words",
    Column: "name type array textual",
    TextColumn: "column title exact format substring",
    ContentColumn: "column format format_column context revision recipe",
    VectorDefinition: "home model settings recipe",
    EngineEndpoint: "engine urls shards replicas",
    BuildSpec: "declaration probes access_cases rows_per_second scrub",
    ResolvedWatch: "table key columns documents",
    ModelIdentity: "provider model url revision file pooling normalisation max_tokens "
    "native_dimensions dimensions query_instruction document_prefix probe",
}
INDEX_SCHEMA = IndexSchema(
    has_integer_keys=True,
    text_fields=(
        TextFieldType(is_title=True, is_exact=False),
        TextFieldType(is_title=False, is_exact=True),
    ),
    languages=("english",),
    scope_is_array=(False, True),
    filter_names=("tags",),
)
FILTER_VALUES = ["1", ["2"], ["red"]]


@pytest.mark.parametrize("model", JSON_KEYS, ids=lambda model: model.__name__)
def test_json_keys_are_unchanged(model):
    keys = TypeAdapter(model).json_schema(mode="serialization")["properties"]
    assert set(keys) == set(JSON_KEYS[model].split())


def test_default_embedding_settings_digest_is_unchanged():
    digest = hashlib.sha256(repr(Embedding()).encode()).hexdigest()[:32]
    assert digest == "59065e6ac60001e4160cc5a49e294068"


def test_local_model_space_digest_is_unchanged():
    identity = ModelIdentity(
        provider="local",
        model="Xenova/all-MiniLM-L6-v2",
        revision="0" * 40,
        file="onnx/model.onnx",
        pooling="mean",
        max_tokens=256,
        native_dimensions=384,
        dimensions=384,
    )
    assert identity.vector_space_digest == "b37db8a861d78d4163f7306001a6fc54"


def test_chunks_field_order_is_unchanged():
    """The declaration digest contains `astuple(Chunks)`."""
    names = [field.name for field in fields(Chunks)]
    assert names == ["column", "format", "format_column", "context", "revision"]


def test_passage_serialization_is_unchanged():
    passage = Passage(text="a", headings=("b",), is_heading=True, page=2, start=0.5, end=1.5)
    serialized = b'[["a", ["b"], true, 2, 0.5, 1.5]]'
    assert pack_passages([passage]) == serialized
    assert unpack_passages(serialized) == [passage]


def test_cursor_of_release_is_rejected():
    request = SimpleNamespace(
        cursor_binding=b"request", surfaces=[None], match_level=MatchLevel.PARTIAL
    )
    cursor = (
        "c4OQcTwySm6klcZBjomM5EWJQCHnAtadR2DxGx8fSfzUkTzOT5gbAC8148fwWVRYSLgwobmh"
        "tYFY4pYYy6ZOQPpmllsXR4O-Lxb_TpH9YV1g"
    )
    with pytest.raises(BadRequest, match="cursor"):
        CursorCipher(bytes(32)).decrypt_cursor(request, cursor)


def create_document():
    plain_text = PlainText(texts=["Tomatoes", "Full sun"], language="english", tenant="7")
    return TextDocument(
        "1", plain_text, text_hash=11, content_hash=12, time=13, filter_values=FILTER_VALUES
    )


def test_embedded_field_names_are_unchanged(tmp_path):
    tantivy.Index(embedded_fields.build_tantivy_schema(INDEX_SCHEMA), str(tmp_path))
    schema = json.loads((tmp_path / "meta.json").read_text())["schema"]
    actual = " ".join(field["name"] for field in schema)
    assert actual == (
        "format_4 key dictionary title body_exact language filter_0 filter_1 filter_2 text_hash "
        "recency content_hash time tiebreak masked_time masked_tiebreak scope_0"
    )


def test_meilisearch_document_is_unchanged():
    actual = meilisearch_entries.build_entry(INDEX_SCHEMA, create_document())
    assert actual == {
        "entry_v3": "kcea3878a334b240469d159ff840b6434",
        "key_hash": 0xCEA3878A334B2,
        "time_high": 0,
        "time_low": 13,
        "values": ["v65cd25028f98f158", "v9448bfc9c56e8bac", "vdc40567177e5b0c3"],
        "recency": "800000000000000d8000000000000001",
        "record": '["1",11,12,13,1]',
        "text_0": "Tomatoes",
        "text_1": "Full sun",
    }


def test_opensearch_document_is_unchanged():
    entry = opensearch_fields.build_entry(INDEX_SCHEMA, create_document())
    # The server splits text on any run of spaces.
    actual = {k: " ".join(v.split()) if isinstance(v, str) else v for k, v in entry.items()}
    assert actual == {
        "key": "1",
        "time": 13,
        "tiebreak": 1,
        "text_hash": -9223372036854775797,
        "content_hash": 12,
        "held_0": "1",
        "held_1": ["2"],
        "held_2": ["red"],
        "forms": "tomatoes . full sun .",
        "stems": ". eng:tomato non:full non:sun",
        "spelt": "tomatoes",
        "title": "tomatoes .",
        "title_stems": ". eng:tomato",
        "title_spelt": "tomatoes",
    }


def test_chroma_metadata_is_unchanged():
    document = VectorDocument("1", None, 11, 12, 13, FILTER_VALUES)
    actual = chroma_metadata.build_metadata(INDEX_SCHEMA, document)
    assert actual == {
        "key": "65cd25028f98f158",
        "bucket": "12632",
        "time": 13,
        "way0_0": "65cd25028f98f158",
        "way1_0": "9448bfc9c56e8bac",
        "way1_1": None,
        "way1_2": None,
        "way1_3": None,
        "rest1": None,
        "has_rest1": None,
        "filter2": ["dc40567177e5b0c3"],
    }
