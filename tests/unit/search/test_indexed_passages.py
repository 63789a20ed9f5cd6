"""A passage index gives the same matches, text and citations as the content that it indexes."""

import random

import numpy as np
import pytest

from sightline.content import passage_index
from sightline.content.chunking import ChunkedText
from sightline.content.passage_index import PassageIndex, pack_passage_index
from sightline.content.passages import Passage
from sightline.content.vector_sketch import estimate_similarities, pack_sketch
from sightline.search.highlight import Highlighter
from sightline.search.parser import parse_query
from sightline.search.passages.batching import DocumentChanged, run_reads
from sightline.search.passages.spans import find_indexed_spans

SAMPLE_TEXT = """
a A the mount Mounted mountain remount receive recieve wi fi wi-fi Wi-Fi wifi don't don’t dont
getUserId user_id user e-mail email c++ C# c python3 42 0 Inés ines Straße 北京 开会 北 🚀 모델을
"""
WORDS = SAMPLE_TEXT.split()
SEPARATORS = [" "] * 8 + [", ", ". ", "\n", "-", "/", " (", "", "。", " — "]


@pytest.fixture(autouse=True)
def _use_small_blocks(monkeypatch):
    monkeypatch.setattr(passage_index, "_POSTINGS_PER_BLOCK", 7)
    monkeypatch.setattr(passage_index, "_CHARACTERS_PER_BLOCK", 23)


def generate_text(rng, words):
    def generate_passage(index):
        parts = [rng.choice(words) + rng.choice(SEPARATORS) for _ in range(rng.randint(1, 25))]
        headings = tuple(rng.sample(words, rng.randint(0, 2)))
        location = rng.choice(
            [(None, None, None), (index + 1, None, None), (None, index, index + 0.5)]
        )
        return Passage("".join(parts).strip(), headings, False, *location)

    return ChunkedText(list(map(generate_passage, range(rng.randint(0, 8)))))


def generate_query(rng, words):
    def generate_term():
        word, phrase = rng.choice(words), " ".join(rng.choices(words, k=rng.randint(2, 3)))
        return rng.choice([word, word, word[:3], word[1:], f'"{phrase}"', phrase.replace(" ", "_")])

    return " ".join(generate_term() for _ in range(rng.randint(1, 3)))


def index_text(chunked):
    """Return the passage index of `chunked`, and a function that reads its blocks by id."""
    header, data = pack_passage_index(chunked, None, "")
    index = PassageIndex(header)
    return index, lambda block_ids: [data[slice(*index.get_byte_range(n))] for n in block_ids]


def find_spans(index, read_blocks, highlighter):
    def read_postings(rows):
        return index.unpack_postings(rows, (yield index.find_posting_blocks(rows)))

    read = find_indexed_spans(index, read_postings, highlighter, "english", None)
    return list(map(tuple, run_reads({0: read}, read_blocks)[0].tolist()))


def test_indexed_matches_equal_those_in_the_text():
    rng, match_types = random.Random(1), set()
    for _ in range(120):
        words = rng.sample(WORDS, rng.randint(2, 10))
        chunked = generate_text(rng, words)
        index, read_blocks = index_text(chunked)
        for _ in range(6):
            q = generate_query(rng, words)
            highlighter = Highlighter(parse_query(q, set()).query.clauses, rng.random() < 0.8)
            expected = sorted(set(highlighter.find_spans(chunked.text, "english", False, None)))
            assert find_spans(index, read_blocks, highlighter) == expected, (q, chunked.text)
            match_types |= {span.match_type.name for span in expected}
    assert match_types >= {"EXACT", "STEM", "PREFIX", "TYPO"}


def test_indexed_text_and_citations_equal_the_originals():
    rng = random.Random(2)
    for chunked in (generate_text(rng, WORDS) for _ in range(40)):
        index, read_blocks = index_text(chunked)
        assert index.sentence_offsets.tolist() == chunked.sentence_offsets
        assert list(map(tuple, index.windows.tolist())) == chunked.windows
        assert list(map(tuple, index.chunks.tolist())) == chunked.chunks
        for start in rng.choices(range(len(chunked.text)), k=10) if chunked.text else ():
            end = rng.randint(start + 1, len(chunked.text))
            text = index.unpack_text(read_blocks(index.find_text_blocks(start, end)))
            assert text.get_text(start, end) == chunked.text[start:end]
            for offset in start, end - 1:
                passage = chunked.get_passage_at(offset)
                expected = passage._replace(text="", headings=passage.headings[-1:])
                assert text.get_passage_at(offset) == expected


@pytest.mark.parametrize("dimensions", [100, 384])
def test_sketch_estimates_similarities_without_bias(dimensions):
    vectors = np.random.default_rng(3).normal(0.5, 1, (500, dimensions)).astype("f4")
    vectors /= np.linalg.norm(vectors, axis=1, keepdims=True)
    estimates = estimate_similarities(pack_sketch(vectors), vectors[:20])
    errors = estimates - vectors[:20] @ vectors.T
    assert estimates.argmax(axis=1).tolist() == list(range(20))
    assert abs(errors.mean()) < 0.005 and errors.std() < dimensions**-0.5


def test_reads_share_each_fetch_and_a_changed_document_is_omitted():
    def read_numbers(*steps):
        numbers = []
        for step in steps:
            numbers += yield step
            if None in numbers:
                raise DocumentChanged
        return numbers

    fetches = []
    reads = {"a": read_numbers([1], [2, 3]), "b": read_numbers([4], [None]), "c": read_numbers()}
    results = run_reads(reads, lambda ranges: fetches.append(ranges) or ranges)
    assert list(results.items()) == [("a", [1, 2, 3]), ("c", [])]
    assert fetches == [[1, 4], [2, 3, None]]
