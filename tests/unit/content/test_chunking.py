"""Chunk, window and sentence boundaries."""

import random
from itertools import pairwise

import pytest

from sightline.content.chunking import ChunkedText, estimate_tokens
from sightline.content.passages import Passage

WORDS = ["the", "dough", "rises", "slowly", "when", "it", "is", "cold", "in", "a", "kitchen"]


def generate_sentences(rng, count, terminator="."):
    return [" ".join(rng.choices(WORDS, k=rng.randint(4, 22))) + terminator for _ in range(count)]


def count_tokens(chunked, first, end):
    return estimate_tokens(
        chunked.text[chunked.sentence_offsets[first] : chunked.sentence_offsets[end]]
    )


def assert_full_coverage(chunked):
    all_sentences = set(range(len(chunked.sentence_offsets) - 1))
    assert chunked.sentence_offsets == sorted(
        set(chunked.sentence_offsets)
    ) and chunked.sentence_offsets[-1] == len(chunked.text)
    for spans in (chunked.chunks, chunked.windows):
        assert {n for span in spans for n in range(*span[:2])} == all_sentences
    for first, end, chunk in chunked.windows:
        assert count_tokens(chunked, first, end) < 130
        assert chunked.chunks[chunk][0] <= first < chunked.chunks[chunk][1]


@pytest.mark.parametrize("seed", range(20))
def test_text_is_split_at_headings_and_paragraph_boundaries(seed):
    rng, passages = random.Random(seed), []
    for n in range(4):
        passages.append(Passage(f"Part {n}", (f"Part {n}",), True))
        for _ in range(rng.randint(1, 40)):
            passages.append(
                Passage(" ".join(generate_sentences(rng, rng.randint(1, 9))), (f"Part {n}",))
            )
    chunked = ChunkedText(passages)
    assert_full_coverage(chunked)
    starts = [chunked.sentence_offsets[first] for first, _ in chunked.chunks]
    for start, span, following in zip(starts, chunked.chunks, [*starts[1:], 0], strict=True):
        assert chunked.text.startswith(chunked.get_passage_at(start).text, start)
        assert "\nPart" not in chunked.text[start : chunked.sentence_offsets[span[1]]].rstrip()
        assert count_tokens(chunked, *span) <= 650
        assert count_tokens(chunked, *span) >= 350 or chunked.get_passage_at(following).is_heading


@pytest.mark.parametrize("terminator", [".", ""])
@pytest.mark.parametrize("seed", range(10))
def test_speech_forms_overlapping_chunks_that_start_at_a_cue(seed, terminator):
    rng = random.Random(seed)
    cue_texts = generate_sentences(rng, rng.randint(100, 500), terminator)
    chunked = ChunkedText(
        [Passage(text, start=5 * n, end=5 * n + 5) for n, text in enumerate(cue_texts)]
    )
    assert_full_coverage(chunked)
    for (first, end), (following, _) in pairwise(chunked.chunks):
        assert 450 <= count_tokens(chunked, first, end) <= 700
        assert 80 <= count_tokens(chunked, following, end) <= 120 + 20 * (not terminator)
        offset = chunked.sentence_offsets[following]
        assert chunked.text.startswith(chunked.get_passage_at(offset).text, offset)


@pytest.mark.parametrize(
    "text", ["x" * 50_000, "字" * 20_000, "word " * 9000, "a.\n" * 9000, "好。" * 5000, "x"]
)
def test_text_without_sentence_breaks_is_fully_covered(text):
    for times in ({}, {"start": 0, "end": 9}):
        assert_full_coverage(ChunkedText([Passage(text.strip(), **times)]))
