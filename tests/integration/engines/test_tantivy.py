"""The Tantivy adapter: order and scopes on data with many ties, typos, and idle indexes."""

import json
import random
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing, suppress
from dataclasses import replace
from pathlib import Path

import pytest

from sightline.analysis.fields import TextFieldType
from sightline.analysis.subwords import join_subwords
from sightline.analysis.tokenizer import tokenize
from sightline.analysis.typos import find_typo_matches, get_max_typos
from sightline.content.source_text import PlainText
from sightline.engines.protocols import TextDocument
from sightline.engines.tantivy import collector, lazy_index, query_builder, tiers
from sightline.engines.tantivy.encoding import DocumentEncoder
from sightline.engines.text_columns import TextColumns
from sightline.errors import IndexUnavailable
from tests.support.indexes import create_embedded_engine
from tests.support.polling import wait_until
from tests.support.text_documents import (
    build_chat_schema,
    build_document,
    build_text_query,
    fetch_all_candidates,
)

THREAD_DIRECTORY = Path("/proc/self/task")
HOUR = 3_600_000_000
# For each query word, the words that it matches: exactly, or by a stem, a typo or a prefix.
MATCHING_WORDS = {"plant": {"plant", "plants", "plank"}, "b": {"b"}, "c": {"c", "cat"}}
QUERIES = [
    (["plant"], "all"),
    (["plant", "b"], "all"),
    (["plant", "b", "c"], "all"),
    (["plant", "b", "c"], "any"),
]


@pytest.mark.parametrize("seed", range(4))
def test_pages_follow_one_total_order_within_scope(tmp_path, monkeypatch, seed):
    if seed >= 2:
        monkeypatch.setattr(tiers, "_MIN_POSTINGS_FOR_FLAT_UNION", 0)
    rng = random.Random(seed)
    index_schema = build_chat_schema(seed % 2 == 0)
    engine = create_embedded_engine(tmp_path)
    engine.create_index("test", index_schema)
    writer = engine.open_writer("test", index_schema)
    documents = {}
    for _ in range(12):
        for key in map(str, rng.sample(range(-500, 1500), 250)):
            body = " ".join(
                rng.choices(sorted(set().union(*MATCHING_WORDS.values())), k=rng.choice([1, 3, 4]))
            )
            time = rng.choice([None, 0, 1, 2, HOUR * 1000, rng.randrange(HOUR)])
            documents[key] = build_document(key, body, time, str(rng.randrange(300)))
            writer.upsert(documents[key])
        writer.commit()
    writer.close(optimize=True)
    reader = engine.open_reader("test", index_schema)
    reader.refresh(0)

    for scope_count in (2, 30, 150, 290):
        scopes = [str(n) for n in rng.sample(range(300), scope_count)]
        for words, match in QUERIES:
            has_words = all if match == "all" else any
            expected = sorted(
                d.key
                for d in documents.values()
                if d.filter_values[0] in scopes
                and has_words(MATCHING_WORDS[w] & set(d.plain_text.texts[0].split()) for w in words)
            )
            for sort in ("relevance", "newest"):
                query = build_text_query(" ".join(words), scopes, sort, match=match)
                single_page = fetch_all_candidates(reader, query, 5000)
                paged = fetch_all_candidates(reader, query, rng.randint(15, 70))
                assert [c.key for c in paged] == [c.key for c in single_page]
                assert sorted(c.key for c in paged) == expected
                sort_values = [c.sort_key.sort_values for c in paged]
                assert sort_values == sorted(sort_values, reverse=True)


def open_filled_index(tmp_path, documents, name="test"):
    """Return a reader of a new index with `documents`, in three segments."""
    engine, index_schema = create_embedded_engine(tmp_path), build_chat_schema()
    engine.create_index(name, index_schema)
    writer = engine.open_writer(name, index_schema)
    for offset in range(3):
        for document in documents[offset::3]:
            writer.upsert(document)
        writer.commit()
    writer.close(optimize=True)
    return engine.open_reader(name, index_schema)


@pytest.mark.parametrize("time_count", [1, 7, 10**6])
@pytest.mark.parametrize("scope_count", [1, 200, 390])
def test_tie_of_any_size_descends_by_time_and_key(tmp_path, monkeypatch, time_count, scope_count):
    monkeypatch.setattr(collector, "_FETCHED_TIE_SIZES", (20, 50))
    monkeypatch.setattr(collector, "_TIE_MARGIN", 4)
    rng = random.Random(time_count)
    # The best tie is outside every searched scope, and the worst matches are the newest.
    documents = [build_document(str(-key), "hi hi", 0, "399") for key in range(1, 400)]
    documents += [build_document(str(-key), "hi you", 10**7, "0") for key in range(400, 600)]
    tied = [
        build_document(
            str(key), "hi", rng.randrange(time_count), str(rng.randrange(400) * (key % 2))
        )
        for key in range(1000)
    ]
    reader = open_filled_index(tmp_path, documents + tied)
    scopes = list(map(str, range(scope_count)))
    expected = sorted(
        ((d.time, int(d.key)) for d in tied if d.filter_values[0] in scopes), reverse=True
    )
    query = build_text_query("hi", scopes)
    first_page = reader.search(query, None, 10)
    candidates = first_page + reader.search(query, first_page[-1].sort_key, 10)
    assert [int(candidate.key) for candidate in candidates] == [key for _, key in expected[:20]]


@pytest.mark.parametrize("seed", range(3))
def test_hidden_documents_change_no_match(tmp_path, monkeypatch, seed):
    monkeypatch.setattr(tiers, "_MIN_POSTINGS_FOR_FLAT_UNION", 300)
    monkeypatch.setattr(query_builder, "_MIN_LAZY_POSTINGS", 300)
    rng = random.Random(seed)
    roots = ["mount", "getuser", "wifi", "cafe", "plant", "count"]
    spellings = [*roots, "getUser", "wi-fi", "café", "cafés", "muont", "plantation", "user"]
    endings = ["", "", "s", "ed", "ing", "ain", *(f"x{n}" for n in range(4))]

    def build_documents(keys, scope, words):
        texts = (" ".join(rng.choices(words, k=3)) for _ in keys)
        return [
            build_document(str(key), text, 0, scope) for key, text in zip(keys, texts, strict=True)
        ]

    words = [spelling + ending for spelling in spellings for ending in endings]
    visible = build_documents(range(40), "1", rng.sample(words, 50))
    # Skewed frequencies change which variants are probable, and many completions become a set.
    hidden_words = words + rng.sample(words, 6) * 200 + [f"pla{n}" for n in range(60)]
    hidden = build_documents(range(40, 2000), "2", hidden_words)
    readers = [
        open_filled_index(tmp_path, documents, name)
        for name, documents in [("alone", visible), ("mixed", visible + hidden)]
    ]
    match_count = 0
    for _ in range(80):
        typed = rng.choices(
            [*spellings, *rng.sample(words, 9), "pla", "mo", "mount.cafe"], k=rng.randint(1, 5)
        )
        query = build_text_query(" ".join(typed), match=rng.choice(["auto", "all", "any"]))
        alone, mixed = (sorted(c.key for c in fetch_all_candidates(r, query, 15)) for r in readers)
        assert alone == mixed, typed
        match_count += len(alone)
    assert match_count > 200


def test_only_a_replaced_document_causes_a_delete(tmp_path):
    engine = create_embedded_engine(tmp_path)
    engine.create_index("test", build_chat_schema())
    writer = engine.open_writer("test", build_chat_schema())
    deleted_keys, delete_keys = [], writer._delete_keys
    writer._delete_keys = lambda keys: (deleted_keys.extend(keys), delete_keys(keys))

    def write_documents(keys):
        for key in keys:
            writer.upsert(build_document(str(key), "hello"))
        writer.commit()

    write_documents(range(3000))
    write_documents(range(3000, 3100))
    assert deleted_keys == []
    write_documents(range(3099, 3200))  # replaces a committed document
    write_documents([*range(3200, 9000), 3200])  # replaces an uncommitted one
    writer.close(optimize=True)
    reader = engine.open_reader("test", build_chat_schema())
    assert sorted(map(int, reader.list_keys(None, 10_000))) == list(range(9000))


def test_batch_is_encoded_like_its_separate_documents():
    rng = random.Random(1)
    body, title, exact = map(TextFieldType._make, [(False, False), (True, False), (False, True)])
    index_schema = replace(build_chat_schema(False), text_fields=(title, body, exact, body))

    def draw_text():
        return "".join(rng.choices("aaBs1  _-'+#\"\\é北\0\n\t🚀", k=rng.randrange(3) * 6))

    documents = [
        TextDocument(
            draw_text(),
            PlainText([draw_text() for _ in range(4)], rng.choice(["english", "french"]), None),
            rng.getrandbits(64),
            rng.getrandbits(63),
            rng.choice([None, -1, HOUR]),
            [rng.choice([None, draw_text()])],
        )
        for _ in range(300)
    ]
    keys, plain_texts, *numbers, filter_rows, _, _ = zip(*documents, strict=True)
    text_rows, languages, tenants = zip(*plain_texts, strict=True)
    text_columns, filter_columns = (list(zip(*r, strict=True)) for r in (text_rows, filter_rows))
    columns = TextColumns(keys, text_columns, languages, tenants, *numbers, filter_columns)

    def encode_columns(encoder, columns):
        entries = map(json.loads, encoder.encode_documents(columns))
        return [e | {f: e[f].split() for f in ("title", "body", "body_exact")} for e in entries]

    entries = encode_columns(DocumentEncoder(index_schema, True), columns)
    for entry, document in zip(entries, documents, strict=True):
        encoder = DocumentEncoder(index_schema, True)
        assert [entry] == encode_columns(encoder, TextColumns.from_document(document))
        tokens, subwords = (f(document.plain_text.texts[0]) for f in (tokenize, join_subwords))
        assert entry["key"] == document.key
        assert entry["title"][: len(tokens)] == tokens
        assert {f"~{word}" for word in subwords.split()} <= set(entry["title"][len(tokens) :])
        assert entry["body"].count(".") == all(document.plain_text.texts[1::2])


def test_every_word_within_max_typos_matches(tmp_path):
    rng = random.Random(1)

    def add_typo(word):
        offset, letter = rng.randrange(len(word)), rng.choice("bdéf")
        a, b, c, rest = (
            word[:offset],
            word[offset],
            word[offset + 1 : offset + 2],
            word[offset + 2 :],
        )
        return rng.choice(
            [a + c + rest, a + letter + b + c + rest, a + letter + c + rest, a + c + b + rest]
        )

    roots = ["".join(rng.choices("bdfgk", k=length)) for length in range(4, 14) for _ in range(4)]
    words = {add_typo(rng.choice([root, add_typo(root)])) for root in roots for _ in range(30)}
    engine = create_embedded_engine(tmp_path)
    engine.create_index("test", build_chat_schema(False))
    for half in (sorted(words)[::2], sorted(words)[1::2]):
        writer = engine.open_writer("test", build_chat_schema(False))
        for word in half:
            writer.upsert(build_document(word, f"{word} x"))
        writer.commit()
        writer.close(optimize=True)
    reader = engine.open_reader("test", build_chat_schema(False))
    reader.refresh(0)
    tokens = {word: word.replace("é", "e") for word in words}
    for root in roots:
        expected_tokens = {
            root,
            *find_typo_matches(root, set(tokens.values()), get_max_typos(root)),
        }
        matched_keys = {
            c.key for c in fetch_all_candidates(reader, build_text_query(f"{root} x"), 5000)
        }
        stemmed = {
            word for word in matched_keys if word.rstrip("eé") == root or word.endswith("ed")
        }
        assert (
            matched_keys - stemmed
            == {word for word in words if tokens[word] in expected_tokens} - stemmed
        )
        assert len(matched_keys) > 3 or len(root) < 5


def count_watcher_threads():
    """Return the number of Tantivy's polling threads in this process."""
    names = []
    for path in THREAD_DIRECTORY.glob("*/comm"):
        with suppress(OSError):  # The thread has just exited.
            names.append(path.read_text())
    return sum(name.startswith("thread-tantivy") for name in names)


def add_document(engine, name, key):
    """Index one document through a new writer, and return the commit sequence."""
    writer = engine.open_writer(name, build_chat_schema())
    writer.upsert(build_document(key, "hello"))
    commit_sequence = writer.commit()
    writer.close(optimize=True)
    return commit_sequence


def search_keys(reader):
    return [candidate.key for candidate in reader.search(build_text_query("hello"), None, 10)]


@pytest.mark.skipif(not THREAD_DIRECTORY.is_dir(), reason="threads are counted through /proc")
def test_idle_readers_release_their_threads_and_reopen_on_demand(tmp_path, monkeypatch):
    monkeypatch.setattr(lazy_index, "IDLE_TIMEOUT", 0.05)
    monkeypatch.setattr(lazy_index, "RECENT_INDEX_COUNT", 2)
    # Indexes of earlier tests may still be open. Their number can only fall.
    baseline = count_watcher_threads()
    with closing(create_embedded_engine(tmp_path)) as engine:
        readers = {}
        for name in map(str, range(baseline + 12)):
            engine.create_index(name, build_chat_schema())
            add_document(engine, name, "1")
            readers[name] = engine.open_reader(name, build_chat_schema())
        wait_until(lambda: count_watcher_threads() <= baseline + 2)

        monkeypatch.setattr(lazy_index, "RECENT_IDLE_TIMEOUT", 0.05)
        wait_until(lambda: count_watcher_threads() <= baseline)
        commit_sequence = add_document(engine, "0", "2")
        readers["0"].refresh(commit_sequence)
        with pytest.raises(IndexUnavailable, match="older"):
            readers["1"].refresh(commit_sequence)
        assert (search_keys(readers["0"]), search_keys(readers["1"])) == (["2", "1"], ["1"])


def test_search_sees_every_commit_while_the_index_is_closed_and_reopened(tmp_path, monkeypatch):
    monkeypatch.setattr(lazy_index, "IDLE_TIMEOUT", 0.002)
    monkeypatch.setattr(lazy_index, "RECENT_INDEX_COUNT", 0)
    with closing(create_embedded_engine(tmp_path)) as engine, ThreadPoolExecutor(3) as threads:
        engine.create_index("test", build_chat_schema())
        reader = engine.open_reader("test", build_chat_schema())

        def search_newest_key(commit_sequence):
            reader.refresh(commit_sequence)
            return search_keys(reader)[0]

        for key in map(str, range(20)):
            commit_sequence = add_document(engine, "test", key)
            assert list(threads.map(search_newest_key, [commit_sequence] * 3)) == [key] * 3
