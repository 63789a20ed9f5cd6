"""Locates the part of a query that a suggestion replaces: a word, or an operator's value."""

import re
from collections.abc import Iterator
from itertools import takewhile
from typing import NamedTuple

from sightline.analysis import tokenizer
from sightline.analysis.query import Clause, Term
from sightline.config.registry import Registry
from sightline.search.filters import SIGILS
from sightline.search.operators import FIELD_OPERATOR, PREDICATE_OPERATOR
from sightline.search.parser import QUOTES, find_tokens, parse_query

# A value with no closing quote may contain spaces.
_UNFINISHED_OPERATION = re.compile(
    rf"""(?P<minus> - )? (?P<name> [^\s:]+ ) :
         (?: [{QUOTES}] (?P<quoted> [^{QUOTES}]* ) | (?P<bare> [^\s{QUOTES}]* ) )""",
    re.VERBOSE,
)
# Unless it is quoted, a value with one of these is several tokens, a range or a list.
_VALUE_SYNTAX = re.compile(r"\s|\.\.|\+|^[<>(\[]")


class WordFragment(NamedTuple):
    """The last word of a query, and the text on each side of it."""

    head: str
    word: str
    tail: str
    term: Term  # the phrase that ends with `word`

    def replace_word(self, word: str) -> str:
        return self.head + word + self.tail


class ValueFragment(NamedTuple):
    """The operation at the end of a query."""

    head: str  # the text before it
    name: str  # as typed
    negated: bool
    value: str

    def iter_prefixes(self) -> Iterator[tuple[str, str]]:
        """Yield each way to split `value` into leading text and a prefix to complete."""
        yield "", self.value
        if (unmarked := self.value.lstrip(SIGILS)) != self.value:
            yield self.value.removesuffix(unmarked), unmarked
        earlier_values, plus, last_value = self.value.rpartition("+")
        if earlier_values:
            yield earlier_values + plus, last_value

    def replace_value(self, leading: str, completion: str, negated: bool) -> str:
        """Return the query with the value `leading` + `completion`, quoted if necessary."""
        value = leading + completion
        if _VALUE_SYNTAX.search(completion):
            value = f'"{value}"'
        return f"{self.head}{'-' * negated}{self.name}:{value}"


def find_value_fragment(q: str, registry: Registry) -> ValueFragment | None:
    """Return the unfinished use of an operator with which `q` ends, if there is one."""
    operators = {PREDICATE_OPERATOR, FIELD_OPERATOR, *registry.operators}
    for token in find_tokens(q, operators) if ":" in q else ():
        match = _UNFINISHED_OPERATION.fullmatch(q, token.start())
        if match and match["name"].lower() in operators:
            value = match["quoted"] or match["bare"] or ""
            return ValueFragment(q[: token.start()], match["name"], bool(match["minus"]), value)
    return None


def find_word_fragment(q: str, registry: Registry, last_clause: Clause) -> WordFragment | None:
    """Return the word of `q` with which `last_clause` ends, or None if it cannot be incomplete."""
    last_term = next(term for term in reversed(last_clause.terms) if not term.is_synonym)
    is_unspaced = tokenizer.is_unspaced(last_term.tokens[-1])
    if last_term.is_quoted or not (last_term.is_prefix or is_unspaced):
        return None
    token = next(
        token
        for token in reversed(find_tokens(q, registry.operators))
        if tokenizer.tokenize(token[0])[-1:] == [last_term.tokens[-1]]
        and _is_search_text(token, registry)
    )
    parts = tokenizer.split_words(token[0])
    end = token.end() - len(parts[-1])
    word = parts[-2]
    if is_unspaced:
        # A completion can change the segmentation of the whole run, so a text must have all of it.
        run = takewhile(lambda part: not part or tokenizer.is_unspaced(part), reversed(parts[:-1]))
        tokens = tuple(tokenizer.tokenize("".join(reversed(list(run)))))
        last_term = last_term._replace(tokens=max(tokens, last_term.tokens, key=len))
    return WordFragment(q[: end - len(word)], word, q[end:], last_term)


def _is_search_text(token: re.Match[str], registry: Registry) -> bool:
    """Return whether `token` is neither an exclusion nor an operation."""
    if token["minus"] or not token["name"]:
        return not token["minus"]
    return bool(parse_query(token[0], registry.operators, registry.predicates).query.clauses)
