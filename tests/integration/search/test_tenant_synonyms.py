"""A tenant's large dictionary is loaded only for users who can see that tenant's documents."""

import pytest

from sightline.engines.tantivy.reader import TantivyReader
from sightline.postgres.search_reader import ScopeReader
from tests.support.chat import ANA, BEN, declare_message
from tests.support.search import search_ids


def build_dictionary(prefix):
    return [{"from": "quiz", "to": [f"{prefix}{n}word" for n in range(50)]}]


@pytest.fixture
def app(environment):
    return environment.create_synced_app(declare_message(synonym_tenant="channel_id"))


def test_large_dictionary_is_neither_loaded_nor_searched_for_an_outsider(
    environment, app, monkeypatch
):
    insider_keys = environment.insert_messages("exam7word", channel=3)
    outsider_keys = environment.insert_messages("quiz") | environment.insert_messages("test")
    environment.insert_messages("exam7word")
    app.sync()
    app.publish_synonyms([["quiz", "test"]])
    app.publish_synonyms(build_dictionary("exam"), tenant="3")
    assert search_ids(app, "quiz", actor=BEN) == insider_keys

    search, terms = TantivyReader.search, []

    def record_terms(reader, query, *arguments):
        terms.extend(term.tokens for item in query.boolean_query.clauses for term in item.terms)
        return search(reader, query, *arguments)

    monkeypatch.setattr(TantivyReader, "search", record_terms)
    monkeypatch.delattr(ScopeReader, "fetch_tenant_synonyms")
    assert search_ids(app, "quiz", actor=ANA) == outsider_keys
    assert terms == [("quiz",), ("test",)]


@pytest.mark.parametrize("max_probes", [1, 3, 21])
def test_each_large_dictionary_applies_to_its_own_tenant(environment, app, monkeypatch, max_probes):
    monkeypatch.setattr("sightline.search.synonyms._MAX_TENANT_PROBES", max_probes)
    keys = {
        (channel, tenant): environment.insert_messages(f"t{tenant}x5word", channel=channel)
        for channel in (1, 2, 3)
        for tenant in (1, 2, 3)
    }
    app.sync()
    for tenant in range(1, 8):
        app.publish_synonyms(build_dictionary(f"t{tenant}x"), tenant=f"0{tenant}")
    app.publish_synonyms(build_dictionary("t1x"), tenant="not a number")
    assert search_ids(app, "quiz") == keys[1, 1] | keys[2, 2]
