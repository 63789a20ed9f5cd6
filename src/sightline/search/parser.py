"""Parses the query syntax. There are no syntax errors: what does not parse is searched as text.

For example: mount "file system" -ntfs disk OR drive from:sam -in:random before:2026-07-16
"""

import re
from collections.abc import Collection, Iterator, Set
from datetime import UTC, tzinfo
from functools import lru_cache
from typing import NamedTuple

from sightline.analysis import tokenizer
from sightline.analysis.query import BooleanQuery
from sightline.config.registry import DATE_OPERATORS
from sightline.search.clauses import TextToken, build_clauses, build_term
from sightline.search.operators import BUILT_IN_OPERATORS, Operation, find_built_in_target
from sightline.search.timestamps import parse_period

QUOTES = '"“”„«»＂「」'


class ParsedQuery(NamedTuple):
    query: BooleanQuery
    operations: list[Operation]
    before: list[int]
    after: list[int]
    plain_text: str  # without operators and exclusions

    @property
    def is_empty(self) -> bool:
        return not any(
            (self.query.clauses, self.query.excluded, self.operations, self.before, self.after)
        )


_OR, _AND = TextToken("OR"), TextToken("AND")


def parse_query(
    q: str, operators: Set[str], predicates: Collection[str] = (), time_zone: tzinfo = UTC
) -> ParsedQuery:
    """Parse `q`, recognizing the built-in operators and the declared `operators`.

    `predicates` are the values of `is:`, and `time_zone` is that of dates which have none.
    """
    tokens = list(_tokenize_query(q, frozenset(operators), predicates))
    operations: list[Operation] = []
    dates: dict[str, list[int]] = {name: [] for name in DATE_OPERATORS}
    alternatives: list[list[TextToken]] = []
    excluded = []
    is_after_or = has_and_operator = False
    for index, token in enumerate(tokens):
        if isinstance(token, Operation):
            if token.name in dates and not token.negated:
                period = parse_period(token.value, time_zone)
                assert period
                dates[token.name].append(period.start)
            else:
                group_index = operations[-1].group_index if is_after_or else index
                operations.append(token._replace(group_index=group_index))
        elif token.negated:
            excluded.append(build_term(token)._replace(max_typos=0))
        elif token == _AND and not is_after_or and 0 < index < len(tokens) - 1:
            has_and_operator = True
        elif (
            token == _OR
            and not is_after_or
            and index > 0
            and _can_join_with_or(*tokens[index - 1 : index + 2 : 2])
        ):
            is_after_or = True
            continue
        elif is_after_or:
            alternatives[-1].append(token)
        else:
            alternatives.append([token])
        is_after_or = False
    plain_text = " ".join(" or ".join(token.text for token in texts) for texts in alternatives)
    query = BooleanQuery(build_clauses(alternatives), excluded, has_and_operator=has_and_operator)
    return ParsedQuery(query, operations, dates["before"], dates["after"], plain_text)


def find_tokens(q: str, operators: Set[str]) -> list[re.Match[str]]:
    """Return the match of each token of `q`: an operation, a quoted phrase or other text."""
    return list(_compile_token_pattern(frozenset(operators)).finditer(q))


@lru_cache(maxsize=16)
def _compile_token_pattern(operators: frozenset[str]) -> re.Pattern[str]:
    """Return the pattern of one token: an optional minus and operator, then a word or a quote."""
    names = "|".join(map(re.escape, [*BUILT_IN_OPERATORS, *operators]))
    return re.compile(
        rf"""(?P<minus> (?<!\S) - (?=[^\s-]) )?
             (?P<body> (?: (?P<name> (?ai:{names}) ) : )?
                       (?: [(\[]* [{QUOTES}] (?P<quoted> [^{QUOTES}]* ) [{QUOTES}]
                         | (?P<bare> \S+ ) ) )
        """,
        re.VERBOSE,
    )


def _tokenize_query(
    q: str, operators: frozenset[str], predicates: Collection[str]
) -> Iterator[TextToken | Operation]:
    """Yield the operations and the text of `q`. Text that has no word is dropped."""
    for match in _compile_token_pattern(operators).finditer(q):
        negated, name = bool(match["minus"]), (match["name"] or "").lower()
        value = (match["bare"] or match["quoted"]).strip()
        if name and value:
            operation = Operation(name, value, negated, is_quoted=match["bare"] is None)
            if name in operators or find_built_in_target(operation, predicates):
                yield operation
                continue
        if len(tokenizer.split_words(match["body"])) > 1:
            yield TextToken(match["body"], match["bare"] is None and not name, negated)


def _can_join_with_or(
    left: TextToken | Operation, right: TextToken | Operation | None = None
) -> bool:
    """Return whether OR can join `left` and `right`: two texts, or two uses of one operator."""
    if right is None or left == _AND or left.negated or right.negated:
        return False
    if isinstance(left, Operation) and isinstance(right, Operation):
        return left.name == right.name and left.name not in DATE_OPERATORS
    return isinstance(left, TextToken) and isinstance(right, TextToken)
