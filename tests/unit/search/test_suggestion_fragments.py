"""The part of a query that a suggestion replaces, for random mixtures of the query syntax."""

import random

from sightline import Operator
from sightline.analysis.tokenizer import fold_word
from sightline.config.registry import Registry
from sightline.search.parser import parse_query
from sightline.search.suggestions.fragments import find_value_fragment, find_word_fragment
from tests.support.chat import declare_message

PIECES = [
    *("oak", "é", "北京", "c++", "1", "🚀", "OR", "AND", "title", "mine", "2026"),
    *("from:", "is:", "in:", "on:", "before:", "https://a.org/"),
    *"-\"“*&+'(.:_",
    *" " * 8,
]


def test_fragments_cover_the_query_and_replacing_a_word_changes_only_the_last_term():
    operators = {"from": Operator(filter="fromUserIds")}
    registry = Registry([declare_message(operators=operators, predicates={"mine": "true"})])
    rng, word_count, value_count = random.Random(0), 0, 0
    for _ in range(3000):
        q = "".join(rng.choices(PIECES, k=rng.randint(1, 7)))
        parsed = parse_query(q.strip(), registry.operators, registry.predicates)
        clauses = parsed.query.clauses
        if value := find_value_fragment(q, registry):
            value_count += 1
            assert q.startswith(f"{value.head}{'-' * value.negated}{value.name}:"), q
            assert q.endswith(value.value), q
        elif clauses and (word := find_word_fragment(q, registry, clauses[-1])):
            word_count += 1
            assert word.replace_word(word.word) == q
            assert fold_word(word.word) == word.term.tokens[-1], q
            replaced = parse_query(
                word.replace_word("yew"), registry.operators, registry.predicates
            )
            assert replaced.query.excluded == parsed.query.excluded, q
            assert any("yew" in "".join(t.tokens) for t in replaced.query.clauses[-1].terms), q
    assert word_count > 1000 and value_count > 100
