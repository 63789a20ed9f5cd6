"""Tokenize declared SQL fragments, to find their placeholders, identifiers and parentheses."""

import re
from collections.abc import Callable, Collection, Iterator

from sightline.errors import BadConfig, suggest_name

_TOKEN = re.compile(
    r"""
      (?P<comment> --[^\n]* | /\*.*?\*/ )
    | (?P<string> [eE]'(?:[^'\\]|\\.|'')*+' | '(?:[^']|'')*+'
                | (?P<tag>\$(?:[^\W\d]\w*)?\$).*?(?P=tag) )
    | (?P<name> "(?:[^"]|"")*+" | [^\W\d][\w$]* )
    | (?P<cast> :: )
    | (?P<placeholder> (?<![\w)\]]) :[^\W\d]\w* )
    | (?P<driver_placeholder> \$\d+ | %\(\w+\)s )
    | (?P<unclosed> ['"] | /\* )
    | (?P<other> \S )
    """,
    re.VERBOSE | re.DOTALL,
)


def _iter_tokens(sql: str) -> Iterator[re.Match[str]]:
    """Yield the tokens of `sql` other than comments."""
    return (token for token in _TOKEN.finditer(sql) if token.lastgroup != "comment")


def _strip_final_semicolon(sql: str) -> str:
    tokens = list(_iter_tokens(sql))
    return sql[: tokens[-1].start()] if tokens and tokens[-1][0] == ";" else sql


def wrap_in_parentheses(sql: str) -> str:
    """Return `sql` in parentheses, on separate lines so that a trailing comment cannot hide one."""
    return f"(\n{_strip_final_semicolon(sql).strip()}\n)"


def find_placeholders(sql: str) -> set[str]:
    """Return the names of the `:name` placeholders in `sql`."""
    return {token[0][1:] for token in _iter_tokens(sql) if token.lastgroup == "placeholder"}


def replace_placeholders(sql: str, replacement: Callable[[str], str]) -> str:
    """Return `sql` with each `:name` placeholder replaced by `replacement(name)`."""
    return _TOKEN.sub(
        lambda token: replacement(token[0][1:]) if token.lastgroup == "placeholder" else token[0],
        sql,
    )


def tokenize_sql(sql: str) -> list[tuple[str, int, int]]:
    """Return each token of `sql` with its start and end offsets.

    An identifier is returned quoted, and case-folded as Postgres folds it.
    """
    return [
        (
            f'"{match[0].lower()}"'
            if match.lastgroup == "name" and match[0][0] != '"'
            else match[0],
            *match.span(),
        )
        for match in _iter_tokens(_strip_final_semicolon(sql))
    ]


def contains_identifier(sql: str, name: str) -> bool:
    """Return whether `sql` contains the identifier or keyword `name`, outside strings and
    comments.
    """
    return any(token[0].lower() == name or token[0] == f'"{name}"' for token in _iter_tokens(sql))


def validate_fragment(setting: str, sql: str, allowed_placeholders: Collection[str]) -> None:
    """Raise `BadConfig` for `setting` unless `sql` is safe to put in parentheses.

    It must be one balanced statement, and use only `allowed_placeholders`.
    """
    tokens = list(_iter_tokens(_strip_final_semicolon(sql)))
    if not tokens:
        raise BadConfig(f"{setting} is empty.")
    depth = 0
    for token in tokens:
        text = token[0]
        depth += (text == "(") - (text == ")")
        if depth < 0:
            break
        if text == ";":
            raise BadConfig(f"{setting} must be one statement, but has a ';' inside it.")
        if token.lastgroup == "unclosed":
            raise BadConfig(f"{setting} opens {text} and never closes it.")
        if (
            token.lastgroup in ("placeholder", "driver_placeholder")
            and text[1:] not in allowed_placeholders
        ):
            hint = (
                suggest_name(text, [f":{name}" for name in allowed_placeholders])
                if allowed_placeholders
                else "It takes none."
            )
            raise BadConfig(f"{setting} has the unknown placeholder {text}.", hint)
    if depth:
        raise BadConfig(f"{setting} has unbalanced parentheses.")
