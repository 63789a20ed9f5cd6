"""Synonym expansion in searches. test_dictionaries.py covers publishing."""

from tests.support.chat import ANA, declare_message, declare_table
from tests.support.search import get_snippets, search_ids


def test_multiword_synonym_matches_as_a_phrase(index_texts):
    search = index_texts("paid leave policy", "we paid, then had to leave", "pto policy")
    search.app.publish_synonyms([["pto", "paid leave"]])
    assert search("pto") == search("PTO policy") == ["pto policy", "paid leave policy"]
    assert search("paid leave policy", match="all") == ["paid leave policy", "pto policy"]
    assert search("paid policy") == ["paid leave policy"]


def test_query_term_ranks_above_its_synonym(index_texts):
    search = index_texts("weekly quiz", "weekly test")
    search.app.publish_synonyms([["quiz", "test"]])
    assert search("quiz") == ["weekly quiz", "weekly test"]
    assert search("test") == ["weekly test", "weekly quiz"]


def test_synonym_ranks_between_stem_and_prefix_matches(index_texts):
    texts = ["tested at some length", "the quizzes and a quiz", "testament"]
    search = index_texts(*texts)
    search.app.publish_synonyms([["quiz", "test"]])
    assert search("test") == texts


def test_one_way_entry_is_neither_symmetric_nor_transitive(index_texts):
    search = index_texts("roi", "return on investment", "profit")
    search.app.publish_synonyms(
        [{"from": "roi", "to": ["return on investment"]}, ["return on investment", "profit"]]
    )
    assert search("roi") == ["roi", "return on investment"]
    assert search("return on investment") == ["return on investment", "profit"]


def test_overlapping_entries_and_or_clauses_are_expanded(index_texts):
    search = index_texts("ny city", "new yc", "nyc", "new york", "rome")
    search.app.publish_synonyms([["new york", "ny"], ["york city", "yc"], ["new york city", "nyc"]])
    assert set(search("new york city", match="all")) == {"ny city", "new yc", "nyc"}
    assert set(search('ny OR "rome"')) == {"ny city", "new york", "rome"}


def test_quoted_and_excluded_terms_are_not_expanded(index_texts):
    search = index_texts("a quiz", "a test")
    search.app.publish_synonyms([["quiz", "test"]])
    assert search('"quiz"') == search("a -test") == ["a quiz"]


def test_synonym_terms_use_the_document_analyzer(index_texts):
    search = index_texts("un CAFÉ noir", "去北京", "ship it 🚀", "in C++")
    search.app.publish_synonyms(
        [["Coffee", "cafe"], ["peking", "北京"], ["launch", "🚀"], ["cpp", "c++"]]
    )
    for q, highlighted in [
        ("coffee", "CAFÉ"),
        ("peking", "北京"),
        ("launch", "🚀"),
        ("CPP", "C++"),
    ]:
        [snippet] = get_snippets(search.app.search(q, actor=ANA))
        assert f"<mark>{highlighted}</mark>" in snippet


def test_new_dictionary_applies_in_other_processes_without_a_reindex(environment, app):
    keys = environment.insert_messages("test")
    app.sync()
    other_app, index_state = (
        environment.create_app(),
        environment.fetch_value("SELECT token::text || position FROM sightline.index"),
    )
    assert search_ids(other_app, "quiz") == set()
    app.publish_synonyms([["quiz", "test"]])
    assert search_ids(other_app, "quiz") == keys
    app.publish_synonyms([])
    assert search_ids(other_app, "quiz") == set()
    app.rollback_synonyms()
    assert search_ids(other_app, "quiz") == keys
    assert (
        environment.fetch_value("SELECT token::text || position FROM sightline.index")
        == index_state
    )


def test_tenant_dictionary_applies_only_to_its_own_documents(environment):
    keys = {
        (c, b): environment.insert_messages(b, channel=c).pop()
        for c in (1, 2, 3)
        for b in ("exam", "test", "poll")
    }
    app = environment.create_synced_app(
        declare_message(synonym_tenant="channel_id"), declare_table("messages", universal=False)
    )
    app.publish_synonyms([["quiz", "test"]])
    app.publish_synonyms([["quiz", "exam"]], tenant="1")
    app.publish_synonyms([["quiz", "poll"]], tenant="02")
    app.publish_synonyms([["quiz", "poll", "exam"]], tenant="3")
    app.publish_synonyms([["quiz", "poll", "exam"]], tenant="no number")
    expected = {keys[1, "test"], keys[2, "test"], keys[1, "exam"], keys[2, "poll"]}
    assert search_ids(app, "quiz") == expected
    assert search_ids(app, "quiz", types="messages") == {keys[c, "test"] for c in (1, 2, 3)}
    environment.execute(f"UPDATE messages SET channel_id = 2 WHERE id = {keys[1, 'exam']}")
    assert search_ids(app, "quiz") == expected - {keys[1, "exam"]}


def test_other_tenant_synonym_is_not_highlighted(environment):
    environment.insert_messages("quiz or exam", channel=2)
    environment.insert_messages("quiz or exam", channel=1)
    app = environment.create_synced_app(declare_message(synonym_tenant="channel_id"))
    app.publish_synonyms([["quiz", "exam"]], tenant="1")
    assert get_snippets(app.search("quiz", actor=ANA)) == [
        "<mark>quiz</mark> or <mark>exam</mark>",
        "<mark>quiz</mark> or exam",
    ]


def test_tenant_dictionary_applies_in_the_community_example(community):
    _, app = community
    app.publish_synonyms([["grain", "rye"]], tenant="2")
    assert search_ids(app, "grain", "2", types="message") == {"15"}


def test_other_tenant_dictionary_does_not_affect_match_type_ranking(index_texts):
    texts = ["it was tested at some length, and then at some more", "testament"]
    search = index_texts(*texts, synonym_tenant="channel_id")
    assert search("test") == texts
    search.app.publish_synonyms([["test", "quiz"]], tenant="3")
    assert search("test") == texts


def test_other_tenant_dictionary_does_not_affect_proximity_ranking(environment):
    for body in ("alpha zork x x x x x x tested", "zork x alpha x x x x tested x"):
        environment.insert_messages(body)
    app = environment.create_synced_app(declare_message(synonym_tenant="channel_id"))
    before = app.search("alpha testing", actor=ANA)
    app.publish_synonyms([["testing", "zork"]], tenant="3")
    assert app.search("alpha testing", actor=ANA) == before
