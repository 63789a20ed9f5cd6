"""Generate known-item queries. The draw does not depend on any engine's results."""

import re
from collections import defaultdict
from string import punctuation
from typing import NamedTuple

KINDS = RIGHT, CUT_SHORT, MISSPELT = ("spelt right", "last word cut short", "one word misspelt")
_MIN_PREFIX_LENGTH = 3
_WORD = re.compile("[a-z]{2,}")


class Query(NamedTuple):
    kind: str
    text: str
    target: str


def extract_words(text):
    """Return the distinct words of `text` in order, without links and contractions, which engines
    tokenize differently.
    """
    tokens = (token.strip(punctuation) for token in text.lower().split())
    return list(dict.fromkeys(filter(_WORD.fullmatch, tokens)))


def read_misspellings(path):
    """Return the misspellings of each word, from lines of wrong<TAB>right."""
    spellings = defaultdict(list)
    for number, line in enumerate(path.read_text(encoding="utf-8").splitlines(), start=1):
        match line.split():
            case [misspelling, word]:
                spellings[word].append(misspelling)
            case [_, *_]:
                raise SystemExit(f"{path}, line {number}: expected wrong<TAB>right.")
    return dict(spellings)


def draw_queries(texts, stop_words, misspellings, count_per_kind, rng):
    """Return `count_per_kind` queries of each kind, uniformly over the suitable messages."""
    messages = [(text, [w for w in extract_words(text) if w not in stop_words]) for text in texts]
    messages = [(text, candidates) for text, candidates in messages if len(candidates) >= 2]
    is_suitable = {
        RIGHT: lambda candidates: True,
        CUT_SHORT: lambda candidates: any(
            len(word) > _MIN_PREFIX_LENGTH for word in candidates[1:]
        ),
        MISSPELT: lambda candidates: any(word in misspellings for word in candidates),
    }
    queries = []
    for kind in KINDS:
        suitable = [message for message in messages if is_suitable[kind](message[1])]
        if not suitable:
            raise SystemExit(f"No message can give a query of the kind '{kind}'.")
        for text, candidates in rng.choices(suitable, k=count_per_kind):
            queries.append(
                Query(kind, " ".join(_draw_query_words(kind, candidates, misspellings, rng)), text)
            )
    return queries


def _draw_query_words(kind, candidates, misspellings, rng):
    while True:
        indexes = rng.sample(range(len(candidates)), min(len(candidates), rng.randint(2, 3)))
        chosen = [candidates[index] for index in sorted(indexes)]
        if kind == RIGHT:
            return chosen
        if kind == CUT_SHORT and len(last := chosen[-1]) > _MIN_PREFIX_LENGTH:
            return [*chosen[:-1], last[: rng.randrange(_MIN_PREFIX_LENGTH, len(last))]]
        if kind == MISSPELT and (known := [word for word in chosen if word in misspellings]):
            misspelled_word = rng.choice(known)
            return [
                rng.choice(misspellings[word]) if word == misspelled_word else word
                for word in chosen
            ]
