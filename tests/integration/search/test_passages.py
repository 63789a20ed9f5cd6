"""Passage search over long content: matching and citations."""

import random

import pytest

from sightline import Citation, Limits, SightlineError
from tests.support.chat import ANA, BEN, MESSAGE, NOBODY, declare_table
from tests.support.lessons import (
    GARDEN,
    LESSON_SCHEMA,
    MUSIC,
    QUEUES,
    build_transcript,
    declare_lesson,
    insert_lesson,
    search_keys,
    search_results,
    update_lesson,
)
from tests.support.search import search_all_ids, search_pages


@pytest.fixture(autouse=True)
def _create_lesson_schema(environment):
    environment.execute(LESSON_SCHEMA)


@pytest.fixture(params=["text", "both"])
def surface(request):
    return declare_lesson(index_type=request.param)


def test_phrase_across_two_cues_cites_the_first(environment, surface):
    srt = "1\n00:00:02,000 --> 00:00:10,000\nhello everyone\n\n"
    srt += "2\n00:00:10,000 --> 00:00:13,000\nnow open the billing\n\n"
    insert_lesson(
        environment, srt + "3\n00:00:13,000 --> 00:00:15,000\nsettings page\n", format="captions"
    )
    insert_lesson(environment, "The settings for billing are on another page.")
    [hit] = search_results(environment.create_synced_app(surface), '"billing settings"')
    assert (hit.citation.start_seconds, hit.url) == (10, "/lessons/1?t=10")
    assert "<mark>billing settings</mark>" in hit.safe_snippet


def test_cue_timestamps_with_and_without_hours_are_cited(environment, surface):
    vtt = "WEBVTT\n\n02:05.500 --> 02:07.000\nanvil\n\n01:02:05.500 --> 01:02:07.000\nzeppelin\n"
    insert_lesson(environment, vtt, format="captions")
    app = environment.create_synced_app(surface)
    start_times = [
        search_results(app, word)[0].citation.start_seconds for word in ("anvil", "zeppelin")
    ]
    assert start_times == [125.5, 3725.5]


def test_natural_language_query_cites_its_heading(environment, surface):
    key = insert_lesson(environment, QUEUES, title="Brokers")
    insert_lesson(environment, GARDEN)
    [hit] = search_results(
        environment.create_synced_app(surface),
        "Where did the instructor compare queues and streams?",
    )
    assert (hit.id, hit.title, hit.citation) == (key, "Brokers", Citation("Queues and streams"))
    assert hit.url == f"/lessons/{key}#queues-and-streams"
    assert hit.to_json()["citation"]["startSeconds"] is None


def test_citation_is_the_best_sentence_not_the_chunk_start(environment):
    text_by_second = {
        5 * n: f"Here is remark number {n} about nothing much at all." for n in range(60)
    }
    text_by_second[170] = "A bicycle's chain should be cleaned and oiled every few weeks."
    insert_lesson(environment, build_transcript(text_by_second), format="segments")
    [hit] = search_results(
        environment.create_synced_app(declare_lesson()), "how often should I oil a bicycle chain"
    )
    assert hit.citation.start_seconds == 170
    assert hit.safe_snippet.startswith("A <mark>bicycle</mark>")


def test_semantic_ratio_controls_matches_without_shared_terms(environment):
    garden, _ = insert_lesson(environment, GARDEN), insert_lesson(environment, MUSIC)
    app = environment.create_synced_app(declare_lesson())
    q = "watering vegetable plants"
    assert [search_keys(app, q, semantic_ratio=ratio) for ratio in (0, None, 1)] == [
        [],
        [garden],
        [garden],
    ]


@pytest.mark.parametrize("q", ["xzqw blorft", "why does the flarn of a zibble wump?", "asdfgh"])
def test_nonsense_query_finds_nothing(environment, q):
    for content in (QUEUES, GARDEN, MUSIC):
        insert_lesson(environment, content)
    assert search_keys(environment.create_synced_app(declare_lesson()), q) == []


def test_semantic_search_applies_phrases_exclusions_and_filters(environment):
    first, second = (
        insert_lesson(environment, GARDEN),
        insert_lesson(environment, "Water your vegetables at dawn.", course=2),
    )
    app, q = environment.create_synced_app(declare_lesson()), "watering tomato plants"
    assert set(search_keys(app, q)) == {first, second}
    assert search_keys(app, f"{q} -june") == search_keys(app, f'{q} "at dawn"') == [second]
    assert search_keys(app, q, filters={"courseIds": 2}) == [second]
    assert search_keys(app, q, before="2020-01-01") == []


def test_passage_access_is_rechecked_without_a_worker(environment):
    key = insert_lesson(environment, GARDEN)
    app, q = environment.create_synced_app(declare_lesson()), "watering tomato plants"
    assert [search_keys(app, q, user) for user in (ANA, BEN, NOBODY)] == [[key], [], []]
    assert search_keys(app, q, BEN, within=key) == []
    environment.execute("UPDATE lessons SET course = 3")
    assert search_keys(app, q) == search_keys(app, q, within=key) == []


def test_replaced_content_is_neither_shown_nor_matched(environment):
    key = insert_lesson(environment, GARDEN)
    app = environment.create_synced_app(declare_lesson())
    assert search_keys(app, "tomatoes") == [key]
    update_lesson(environment, key, MUSIC)
    assert search_keys(app, "tomatoes") == search_keys(app, "watering vegetable plants") == []
    assert search_keys(app, "tomatoes", within=key) == []
    assert app.open("lessons", key, actor=ANA).full_text == MUSIC


def test_document_is_one_result_and_within_lists_its_passages(environment, surface):
    text = "\n\n".join(f"# Part {n}\n\nThe walrus returns in part {n}." for n in range(5))
    key = insert_lesson(environment, text + "\n\n# Other\n\nInvoices are due on Friday.")
    insert_lesson(environment, "Another walrus.")
    app = environment.create_synced_app(surface)
    assert search_keys(app, "walrus").count(key) == 1
    passages = [
        r for page in search_pages(app, "walrus", within=key, limit=2) for r in page.results
    ]
    assert sorted((r.id, r.citation.heading) for r in passages) == [
        (key, f"Part {n}") for n in range(5)
    ]
    assert [r.citation.heading for r in search_results(app, "", within=key)][-2:] == [
        "Part 4",
        "Other",
    ]


def test_document_group_is_one_result(environment):
    notes = insert_lesson(environment, "The walrus sleeps.", unit=7)
    talk = insert_lesson(
        environment, build_transcript({30: "A walrus wakes."}), format="segments", unit=7
    )
    other = insert_lesson(environment, "One more walrus.", unit=8)
    app = environment.create_synced_app(declare_lesson(group="unit"))
    assert len(matches := search_all_ids(app, "walrus", limit=1)) == 2 and other in matches
    assert set(search_keys(app, "walrus", within=notes)) == {notes, talk}


def test_title_matches_when_content_is_null(environment, surface):
    key = insert_lesson(environment, None, title="Knots for sailors")
    [hit] = search_results(environment.create_synced_app(surface), "knots")
    assert (hit.id, hit.citation, hit.url) == (key, Citation(), f"/lessons/{key}")


@pytest.mark.parametrize(
    ("language", "content", "q"),
    [
        (
            "fr",
            "Les modèles sont entraînés sur des textes.",
            "comment entraîner un modele de texte ?",
        ),
        ("zh-CN", "今天天气很好。分词器把文本转换成数字。", "分词器是什么"),
        ("zh-TW", "今天天氣很好。分詞器把文本轉換成數字。", "怎么转换文本和数字"),
        ("de", "Wir bezahlen die Stromrechnung am Monatsende.", "Rechnung"),
    ],
)
def test_non_english_content_is_found(environment, language, content, q):
    key = insert_lesson(environment, content, language=language)
    insert_lesson(
        environment, "Le chat dort dans un panier de la cuisine. 我们是朋友。", language=language
    )
    assert search_keys(environment.create_synced_app(declare_lesson(index_type="text")), q) == [key]


def test_passage_search_supports_prefixes_typos_and_synonyms(environment):
    key = insert_lesson(environment, QUEUES)
    app = environment.create_synced_app(declare_lesson(index_type="text"))
    app.publish_synonyms([["bus", "broker"]])
    headings = [search_results(app, q)[0].citation.heading for q in ("deliv", "attemtp", "bus")]
    assert (search_keys(app, "deliv"), headings) == ([key], ["Retries", "Retries", "Messaging"])


@pytest.mark.parametrize("sort", ["relevance", "newest"])
def test_pagination_returns_each_visible_document_once_in_stable_order(environment, sort):
    rng, visible = random.Random(5), set()
    for _ in range(150):
        course, words = rng.choice([1, 2, 3]), rng.choices(["walrus", "ice", "fish", "sea"], k=6)
        key = insert_lesson(environment, " ".join(["walrus", *words]), course=course)
        visible |= {key} if course < 3 else set()
    app = environment.create_synced_app(declare_lesson())
    for q in ("walrus", "a walrus on the ice"):
        paged = search_all_ids(app, q, limit=7, sort=sort)
        assert paged == search_all_ids(app, q, limit=50, sort=sort)
        assert len(paged) == len(set(paged)) and set(paged) <= visible
    assert set(search_all_ids(app, "walrus", sort=sort)) == visible


def test_hidden_documents_affect_neither_results_nor_order(environment):
    for content in (QUEUES, GARDEN, "Water the garden.", "Plants need water and light."):
        insert_lesson(environment, content, unit=0)
    app = environment.create_synced_app(
        declare_lesson(access=vars(declare_lesson().access) | {"allow": "doc.unit = 0"})
    )
    before = search_keys(app, "watering plants", semantic_ratio=1)
    for n in range(100):
        insert_lesson(environment, f"Watering plants, part {n}.", unit=1)
    app.sync()
    assert search_keys(app, "watering plants", semantic_ratio=1) == before != []
    strict = environment.create_app(
        *app.registry.enabled.values(), limits=Limits(rejected_candidates=5)
    )
    assert "incomplete" in strict.search("watering plants", actor=ANA).degraded


@pytest.mark.parametrize("index_type", ["vector", "both"])
def test_text_columns_support_semantic_search(environment, index_type):
    [key] = environment.insert_messages(GARDEN)
    environment.insert_messages(MUSIC)
    [hit] = search_results(
        environment.create_synced_app(declare_table("messages", index_type=index_type)),
        "watering vegetable plants",
    )
    assert (hit.id, hit.citation, hit.safe_snippet) == (key, None, GARDEN)


def test_passage_and_document_results_are_merged(environment):
    insert_lesson(environment, GARDEN)
    environment.insert_messages("my tomatoes are ripe")
    matches = search_results(environment.create_synced_app(declare_lesson(), MESSAGE), "tomatoes")
    assert {result.resource_type for result in matches} == {"lessons", "message"}


def test_markup_in_heading_or_cue_is_escaped(environment):
    insert_lesson(environment, "# a/b?c#d &lt;i&gt;\n\nThe walrus says `<script>`.")
    [hit] = search_results(
        environment.create_synced_app(declare_lesson(url="/l/{id}?h={heading}&t={startSeconds}")),
        "walrus",
    )
    assert hit.url == "/l/1?h=a%2Fb%3Fc%23d%20%3Ci%3E"
    assert hit.safe_snippet == "The <mark>walrus</mark> says &lt;script&gt;."


@pytest.mark.parametrize("ratio", [-0.1, 1.1, float("nan"), "much", True, 10**400])
def test_invalid_semantic_ratio_is_rejected(environment, ratio):
    with pytest.raises(SightlineError, match="semanticRatio must be a number from 0 to 1"):
        environment.create_app(declare_lesson()).search("x", actor=ANA, semantic_ratio=ratio)


@pytest.mark.parametrize(
    ("sort", "deleted_count"), [("relevance", 1), ("newest", 1), ("newest", 3)]
)
def test_next_page_skips_nothing_after_the_last_result_is_deleted(environment, sort, deleted_count):
    for _ in range(8):
        insert_lesson(environment, GARDEN)
    app = environment.create_synced_app(declare_lesson(index_type="text"))
    order = search_keys(app, "tomatoes", sort=sort)
    cursor = app.search("tomatoes", actor=ANA, sort=sort, limit=3).next_cursor
    environment.execute(
        "DELETE FROM lessons WHERE id::text = ANY(%s)", order[3 - deleted_count : 3]
    )
    assert search_keys(app, "tomatoes", sort=sort, cursor=cursor) == order[3:]


def test_recap_of_a_recording_ranks_below_an_earlier_passage(environment):
    sentences = {30 * n: "Nothing else happens on the shore for a long time." for n in range(20)}
    sentences |= {
        150: "A walrus eats a fish on the ice.",
        600: "A walrus eats a fish on ice, a fish.",
    }
    written = "\n\n".join(f"# {start}\n{text}" for start, text in sentences.items())
    recording = insert_lesson(environment, build_transcript(sentences), format="segments")
    lesson = insert_lesson(environment, written)
    app = environment.create_synced_app(declare_lesson(index_type="text"))
    citations = {result.id: result.citation for result in search_results(app, "walrus fish ice")}
    assert (citations[recording].start_seconds, citations[lesson].heading) == (150, "600")
