"""Find the function calls in SQL text, and the expressions that a query plan evaluates."""

from collections.abc import Iterator
from typing import Any, NamedTuple

from sightline.config.sql_lexer import tokenize_sql

_EXPRESSION_KEY_SUFFIXES = ("Output", "Cond", "Filter", "Key", "Call", "Order By")


class FunctionCall(NamedTuple):
    """A call in SQL text, with the text of each argument."""

    schema: str | None
    name: str
    arguments: list[str]
    start: int  # offset of the name, or of the schema if there is one
    end: int

    @property
    def is_builtin(self) -> bool:
        return self.schema in (None, "pg_catalog")


def find_function_calls(sql: str) -> Iterator[FunctionCall]:
    """Yield each identifier that precedes a parenthesis, outside strings and comments."""
    tokens = tokenize_sql(sql)
    for index, (token, start, _) in enumerate(tokens[:-1]):
        if not (token.startswith('"') and tokens[index + 1][0] == "("):
            continue
        schema = None
        if index >= 2 and tokens[index - 1][0] == ".":
            schema, start = tokens[index - 2][0].strip('"'), tokens[index - 2][1]
        depth, arguments, argument_start = 0, [], tokens[index + 1][2]
        for inner_token, inner_start, inner_end in tokens[index + 1 :]:
            depth += (inner_token in ("(", "[")) - (inner_token in (")", "]"))
            if depth == 0 or (depth == 1 and inner_token == ","):
                arguments.append(sql[argument_start:inner_start].strip())
                argument_start = inner_end
            if depth == 0:
                arguments = list(filter(None, arguments))
                yield FunctionCall(schema, token.strip('"'), arguments, start, inner_end)
                break


def list_node_expressions(node: dict[str, Any]) -> list[str]:
    """Return the expressions of one node of a verbose JSON plan, without its children's."""
    return [
        expression
        for key, value in node.items()
        if key.endswith(_EXPRESSION_KEY_SUFFIXES)
        for expression in (value if isinstance(value, list) else [value])
        if isinstance(expression, str)
    ]


def list_plan_expressions(node: dict[str, Any]) -> list[str]:
    """Return the expressions that determine the output of a query that has a unique key.

    A left join removes no row and, given the key, adds none. So its inner side is omitted unless
    one of its columns is used.
    """
    children = node.get("Plans", [])
    inner = next((child for child in children if child["Parent Relationship"] == "Inner"), None)
    if inner and node.get("Join Type") == "Left":
        consumers = [*node.get("Output", []), node.get("Filter", "")]
        has_subplans = len(children) > 2
        columns = [column.strip("()") for column in inner.get("Output", [])]
        if not (has_subplans or any(column in text for column in columns for text in consumers)):
            return consumers + list_plan_expressions(children[0])
    nested = [expression for child in children for expression in list_plan_expressions(child)]
    return list_node_expressions(node) + nested
