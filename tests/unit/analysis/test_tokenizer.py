"""The tokenizer's fast paths and its handling of very long tokens."""

import random
from itertools import accumulate, pairwise

import pytest

from sightline.analysis import subwords, tokenizer


def test_ascii_fast_paths_agree_with_the_unicode_pattern():
    rng = random.Random(3)
    for n in range(3000):
        alphabet = [
            *"aB1 +#_-.'\n\t\x01",
            "++",
            *(["é", "\u0301", "北", "🚀", "’", "\ufe0f\u20e3"] * (n % 2)),
        ]
        text = "".join(rng.choices(alphabet, k=rng.randint(0, 14)))
        parts = tokenizer._WORD.split(text)
        assert tokenizer.split_words(text) == parts
        assert tokenizer.join_tokens(text)[0].split() == list(map(tokenizer.fold_word, parts[1::2]))
        offsets = list(accumulate(map(len, parts)))
        candidates = {
            (start, end)
            for start, end, _ in tokenizer.find_prefix_candidates(text, ["a", "b", "1"])
        }
        spans = set(zip(offsets[::2], offsets[1::2], strict=False))
        assert candidates <= spans
        assert candidates >= {(start, end) for start, end in spans if text[start] in "aB1"}, text
        assert {
            (start, end) for start, end, _ in tokenizer.find_prefix_candidates(text, [""])
        } == spans


def test_tokenizing_at_offsets_agrees_with_tokenizing_the_whole_text():
    rng = random.Random(4)
    for _ in range(2000):
        text = "".join(
            rng.choices([*"aB1   +#-.\n\t", "é", "北", "🇫🇷", "\xa0"], k=rng.randrange(60))
        )
        parts, count = tokenizer.split_words(text), rng.randint(2, 4)
        offsets = list(accumulate(map(len, parts)))
        all_tokens = list(
            zip(map(tokenizer.fold_word, parts[1::2]), offsets[::2], offsets[1::2], strict=False)
        )
        start_indexes = [n for n in range(len(all_tokens)) if rng.random() < 0.15]
        tokens, offsets = tokenizer.tokenize_at_offsets(
            text, [all_tokens[n][1] for n in start_indexes], count
        )
        partial_tokens = list(zip(tokens, offsets[::2], offsets[1::2], strict=True))
        for n in start_indexes:
            assert (
                partial_tokens[partial_tokens.index(all_tokens[n]) :][
                    : len(all_tokens[n : n + count])
                ]
                == all_tokens[n : n + count]
            )
        for previous, following in pairwise(partial_tokens):
            assert (
                "" in (previous[0], following[0])
                or all_tokens.index(following) == all_tokens.index(previous) + 1
            )


@pytest.mark.parametrize(
    ("text", "tokens", "expected_subwords"),
    [
        ("a-" * 20_000 + "b1", {"a", "b1"}, ""),
        ("a_" * 100_000, {"a"}, "a" * 100_000),
        ("🇫🇷" * 50_000, {"🇫🇷"}, ""),
        ("a" + "\u0301\u0323" * 100_000, {"a"}, ""),
    ],
    ids=["a chain that ends in a digit", "a chain", "flags", "stacked accents"],
)
def test_long_run_without_spaces_yields_its_tokens_and_subwords(text, tokens, expected_subwords):
    assert set(tokenizer.join_tokens(text)[0].split()) == tokens
    assert subwords.join_subwords(text) == expected_subwords
