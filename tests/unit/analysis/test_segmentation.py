"""The other spacings of words and codes, and the marker tokens."""

import random

import pytest

from sightline.analysis import markers, subwords, tokenizer
from sightline.analysis.segmentation import MAX_SEGMENTATIONS, list_segmentations
from sightline.analysis.typos import supports_typos
from sightline.search.character_spans import JoinedText


@pytest.mark.parametrize(
    "text",
    [
        *("202 555 0143", "1 202 555 0143", "020 7946 0958", "44 20 7946 0958", "07700 900123"),
        *("44 7700 900123", "06 12 34 56 78", "030 12345678", "86 138 0013 8000", "1 000 000"),
        *("4111 1111 1111 1111", "sw1a 1aa", "00 1a 2b 3c 4d 5e", "rtx 4090 ti", "set up"),
    ],
)
def test_common_grouping_is_a_segmentation(text):
    assert tuple(text.split()) in list_segmentations((text.replace(" ", ""),))


def test_segmentations_are_distinct_bounded_and_highlighted():
    rng = random.Random(1)
    for _ in range(200):
        alphabet = rng.choice(["0123456789", "abc123", "abcdef"])
        word = "".join(rng.choices(alphabet, k=rng.randint(6, 20)))
        segmentations = list_segmentations((word,))
        assert 0 < len(set(segmentations)) == len(segmentations) <= MAX_SEGMENTATIONS
        assert all("".join(parts) == word and parts[1:] and all(parts) for parts in segmentations)
        spaced = rng.choice([" ", "-", " / ", "\u200b"]).join(rng.choice(segmentations))
        spans = list(JoinedText(f"é {spaced}, x{spaced}").find_segmentations((word,)))
        assert spans == [(2, 2 + len(spaced))]


@pytest.mark.parametrize(
    ("text", "tags"),
    [
        ("#Release, (@sam.lee) and #release.", "#release @sam.lee"),
        ("#café-talk", "#cafe-talk"),
        ("sam@example.org C# page#top /#route &#39; ## @ #", ""),
    ],
)
def test_tag_is_a_sign_before_a_word(text, tags):
    assert markers.list_tag_markers(text) == markers.list_tag_markers(tags)
    assert len(markers.list_tag_markers(text)) == len(tags.split())


def test_marker_is_one_token_with_no_subword_or_typo():
    for marker in map(markers.build_title_marker, map(str, range(500))):
        assert tokenizer.tokenize(marker) == [marker]
        assert not subwords.find_run_subwords(marker) and not supports_typos(marker)
        assert markers.split_off_markers(f"a {marker} {marker}") == ("a", f" {marker} {marker}")
        assert markers.split_off_markers(f"a {marker} b") == (f"a {marker} b", "")
