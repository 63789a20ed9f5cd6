"""Build the proposed declaration of one table: its source, text columns and access rule."""

from collections.abc import Iterator
from itertools import takewhile
from typing import NamedTuple

from sightline.postgres.introspection import Table
from sightline.scaffold import naming
from sightline.scaffold.access import InferredRule, RuleInferrer
from sightline.scaffold.candidates import Candidate, list_candidates, list_doubts
from sightline.scaffold.membership import UserModel
from sightline.scaffold.policies import build_policy_entries
from sightline.scaffold.source import SourceBuilder
from sightline.scaffold.text_columns import build_text_entries, select_text_columns
from sightline.scaffold.toml_writer import CommentedOutArray, MultilineSql, TomlEntry

_MISSING_RULE_ENTRIES = [
    TomlEntry(
        "owner",
        "COLUMN",
        "TODO: nothing shows who may read a row, so this cannot be enabled until you say. "
        "State owner, scope with scopes, or signed_in = true if every user may.",
        is_commented_out=True,
    )
]


class SurfaceProposal(NamedTuple):
    """The entries of a [surface.*] table and of its `access`, and the comments above them."""

    entries: list[TomlEntry]
    access: list[TomlEntry]
    warnings: list[str]

    @property
    def has_rule(self) -> bool:
        return not any(
            entry.is_commented_out or isinstance(entry.value, CommentedOutArray)
            for entry in self.access
        )


def build_proposal(
    table: Table, rule_inferrer: RuleInferrer, user_model: UserModel
) -> SurfaceProposal:
    """Return the disabled declaration of `table`. Row-level security overrides an inferred rule."""
    access = build_policy_entries(table) if table.policies else []
    # Where policies decide, the role may not be allowed to read the parents.
    rule = InferredRule() if access else rule_inferrer.get_rule(table)
    doubts = [] if access else list_doubts(table, rule, user_model)
    candidates = []
    if not access and (doubts or not rule.access_paths):
        candidates = list_candidates(table, rule, rule_inferrer, user_model)
        # The source suits any of them.
        paths = tuple(candidate.path for candidate in candidates)
        # It also suits a public rule, under which a hidden parent must hide its children.
        non_group_tables = takewhile(
            lambda ancestor: not user_model.memberships.get(ancestor), rule.list_tables(table)
        )
        shared_level_count = max(
            1, len(list(non_group_tables)), *(path.ancestor_level + 1 for path in paths)
        )
        rule = rule._replace(access_paths=paths, shared_level_count=shared_level_count)
    owners = [
        column
        for column in table.columns
        if any(entry[:2] == ("owner", column.name) for entry in access)
    ]
    source = SourceBuilder(table, rule, [*select_text_columns(table), *owners])
    time_columns = [
        column
        for column in naming.find_time_columns(table, naming.CREATED_AT_COLUMN)
        if column.kind == "time" or column not in table.key
    ][:1]
    for column in time_columns:
        source.select_time(column)
    entries = [
        TomlEntry("enabled", False),
        TomlEntry("notes", "Drafted by sightline init, and not yet reviewed."),
        *source.build_entries(),
        *build_text_entries(table),
        *(TomlEntry("time", column.name) for column in time_columns),
    ]
    if candidates:
        access = [_build_candidates_entry(candidates, doubts, source)]
    warnings = list(_iter_warnings(table, rule))
    return SurfaceProposal(entries, access or _build_access_entries(rule, source), warnings)


def _build_candidates_entry(
    candidates: list[Candidate], doubts: list[str], source: SourceBuilder
) -> TomlEntry:
    """Return an `any` whose entries are all commented out, which is no access rule."""
    items = CommentedOutArray()
    for path, description, scopes_sql in candidates:
        name = source.get_column_name(path)
        entry = {"scope": name, "scopes": scopes_sql} if scopes_sql else {"owner": name}
        items.append((description, entry))
    reasons = "; ".join(doubts) or "its members cannot be inferred"
    comment = (
        f"TODO: the rule is uncertain, since {reasons}. Uncomment each candidate whose users may "
        "read a row, or write your own. Until then this cannot be enabled."
    )
    return TomlEntry("any", items, comment)


def _build_access_entries(rule: InferredRule, source: SourceBuilder) -> list[TomlEntry]:
    """Return the `access` entries of `rule`."""
    if not rule.access_paths:
        return _MISSING_RULE_ENTRIES
    path = rule.access_paths[0]
    column, *other_columns = map(source.get_column_name, rule.access_paths)
    if path.memberships:
        table_names = " or ".join(membership.table.name for membership in path.memberships)
        first_query, *other_queries = [
            *(membership.scopes_sql for membership in path.memberships),
            *path.extra_scope_queries,
        ]
        owner_note = ", and its owner" if path.extra_scope_queries else ""
        comment = f"A guess: its users in {table_names}{owner_note}."
        scopes = MultilineSql([first_query, *(f"UNION {query}" for query in other_queries)])
        return [TomlEntry("scope", column, comment), TomlEntry("scopes", scopes)]
    if other_columns:
        alternatives = [{"owner": name} for name in (column, *other_columns)]
        return [TomlEntry("any", alternatives, "A guess: the users in these columns.")]
    return [TomlEntry("owner", column, "A guess: only the user in this column.")]


def _iter_warnings(table: Table, rule: InferredRule) -> Iterator[str]:
    """Yield a comment for each property of `table` that the draft does not account for."""
    state_columns = [
        f"{shared_table.name}.{column.name}"
        for shared_table in rule.list_tables(table)[: rule.shared_level_count]
        for column in shared_table.find_columns(naming.ROW_STATE_COLUMN)
    ]
    if state_columns and rule.access_paths:
        yield f"Check whether {' or '.join(state_columns)} should hide some rows."
    for path in rule.access_paths[:1]:
        parents = rule.ancestors[: path.ancestor_level + 1]
        if path.memberships and any(c.may_be_null for key in parents for c in key.columns):
            yield "A row with no scope is found by nobody."
    if table.has_row_security:
        yield "It has row-level security, so Sightline must connect as its owner or with BYPASSRLS."
