"""The other ways to space a word or a code, which a query term also matches.

    icecream        ice cream, icec ream, ...
    zx4410          zx 4410, z x4410, ...
    202-555-0143    2025550143, 20 25 55 01 43, ...

They depend on the term alone, so every engine and the highlighter agree on them.
"""

import re
from collections.abc import Iterable, Iterator, Sequence
from functools import lru_cache
from itertools import accumulate, chain, combinations, islice, pairwise, product

from sightline.analysis.tokenizer import tokenize

MAX_SEGMENTATIONS = 96
_MIN_WORD_PART_LENGTH = 2
_MAX_SPLIT_WORD_LENGTH = 24
_MAX_CODE_LENGTH = 34  # of an IBAN
# A shorter number would match too many unrelated pairs, as 1020 would match 10-20.
_MIN_NUMBER_LENGTH = 6
_MIN_CODE_LENGTH = 3
_MAX_PHONE_NUMBER_LENGTH = 15
_GROUP_LENGTHS = (2, 3, 4)
_MAX_PHONE_NUMBER_GROUPS = 6
_MAX_COMBINED_TRANSITIONS = 4
_DIGIT = re.compile(r"\d")
# A phone number that is written with dots has three groups, or more than four.
_DOTTED_NUMBER = re.compile(r"(?<![\w.])(?:\w++(?<=\d)\.\d++|\d{1,3}(?:\.\d{1,3}){3})(?!\.?\d)")
_DIGIT_TRANSITION = re.compile(r"(?<=\d)(?=\D)|(?<=\D)(?=\d)")

Tokens = tuple[str, ...]
_Offsets = Sequence[int]  # at which a word is cut, ascending


def has_digit(word: str) -> bool:
    return _DIGIT.search(word) is not None


def is_code(word: str) -> bool:
    """Return whether `word`, which has no separator, may be a phone number or a part number."""
    min_length = _MIN_NUMBER_LENGTH if word.isdecimal() else _MIN_CODE_LENGTH
    return min_length <= len(word) <= _MAX_CODE_LENGTH and has_digit(word)


def list_dotted_numbers(text: str) -> set[Tokens]:
    """Return the tokens of each decimal, version and IPv4 address in `text`, such as v1.20."""
    return {tuple(tokenize(number)) for number in _DOTTED_NUMBER.findall(text)}


@lru_cache(maxsize=256)
def list_segmentations(tokens: Tokens) -> tuple[Tokens, ...]:
    """Return up to `MAX_SEGMENTATIONS` other sequences of tokens that spell `tokens`."""
    word = "".join(tokens)
    if is_code(word):
        all_offsets = dict.fromkeys(map(tuple, _iter_code_offsets(word)))
        segmentations = (_cut_word(word, offsets) for offsets in all_offsets)
        return tuple(islice(filter(tokens.__ne__, segmentations), MAX_SEGMENTATIONS))
    if len(word) > _MAX_SPLIT_WORD_LENGTH:
        return ()
    offsets = range(_MIN_WORD_PART_LENGTH, len(word) - _MIN_WORD_PART_LENGTH + 1)
    return tuple([(word[:offset], word[offset:]) for offset in offsets])


def _cut_word(word: str, offsets: _Offsets) -> Tokens:
    return tuple([word[start:end] for start, end in pairwise([0, *offsets, len(word)])])


def _iter_code_offsets(code: str) -> Iterator[_Offsets]:
    """Yield the ways to group `code`, the most probable first. They may repeat."""
    length = len(code)
    transitions = [match.start() for match in _DIGIT_TRANSITION.finditer(code)]
    yield from ((), transitions)
    if len(transitions) <= _MAX_COMBINED_TRANSITIONS:
        for count in range(2, len(transitions)):
            yield from combinations(transitions, count)
    yield from combinations(range(1, length), 1)
    for size in _GROUP_LENGTHS:
        yield range(size, length, size)
        yield range(length % size or size, length, size)
    if not transitions and length <= _MAX_PHONE_NUMBER_LENGTH:
        yield from _iter_phone_number_offsets(length)


def _iter_phone_number_offsets(length: int) -> Iterable[_Offsets]:
    """Return the groupings of `length` digits, the fewest groups first.

    Only the first group, a country code, can have one digit. Of over three, none has over four.
    """
    three_groups = (
        (first, second)
        for first, second in combinations(range(1, length - 1), 2)
        if second - first > 1
    )
    more_groups = (
        list(accumulate(sizes[:-1], initial=first))
        for count in range(3, _MAX_PHONE_NUMBER_GROUPS)
        for sizes in product(_GROUP_LENGTHS, repeat=count)
        if 1 <= (first := length - sum(sizes)) <= _GROUP_LENGTHS[-1]
    )
    return chain(three_groups, more_groups)
