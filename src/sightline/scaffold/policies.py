"""Build the access rule of a table that has row-level security, which defers to its policies."""

import re

from sightline.postgres.introspection import Table
from sightline.scaffold.toml_writer import TomlEntry

_DEFAULT_ROLE = "authenticated"
_ANONYMOUS_ROLE = re.compile(r"(.*_)?anon(ymous)?")
_USER_ID = r"(?:auth\.uid\(\)|\( SELECT auth\.uid\(\) AS uid\))"
_OWNER_CONDITION = re.compile(rf"\({_USER_ID} = (?P<right>.+)\)|\((?P<left>.+) = {_USER_ID}\)")
_OTHER_SETTING = re.compile(
    r"current_setting\('(?!request\.jwt\.claim(?:s|\.sub|\.email|\.role)?')[^']*'"
    r"|\b(?:CURRENT|SESSION)_USER\b"
)


def build_policy_entries(table: Table) -> list[TomlEntry]:
    """Return the `access` entries that defer to `table`'s policies.

    If the role or the user cannot be inferred, the one entry is a commented-out suggestion.
    """
    roles = {role for policy in table.policies for role in policy.roles}
    roles = {_DEFAULT_ROLE} & roles or {
        role for role in roles if not _ANONYMOUS_ROLE.fullmatch(role)
    }
    if len(roles) != 1:
        candidates = f"one of {', '.join(sorted(roles))}" if roles else "the one that they apply to"
        return _build_role_suggestion(
            "ROLE", f"It has policies. Name the role of signed-in users: {candidates}."
        )
    role = roles.pop()
    conditions = [policy.condition for policy in table.policies if role in policy.roles]
    if setting := _OTHER_SETTING.search(" ".join(conditions)):
        name = setting[0].removeprefix("current_setting(")
        return _build_role_suggestion(
            role,
            f"Its policies read {name}, but a search sets its user in request.jwt.claims. "
            "Have them read that too, or write the rule with :actor.",
        )
    entries = [TomlEntry("role", role, "Its policies decide, for this role and the user's claims.")]
    columns = {column.sql: column.name for column in table.columns}
    matches = [_OWNER_CONDITION.fullmatch(condition) for condition in conditions]
    owners = {match and columns.get(match["left"] or match["right"]) for match in matches}
    if len(owners) == 1 and (owner := owners.pop()):
        return [
            *entries,
            TomlEntry("owner", owner, "Repeats the policies, so that the engine can filter by it."),
        ]
    comment = "Only the policies filter rows. On a large table, set scope and scopes instead."
    return [*entries, TomlEntry("signed_in", True, comment)]


def _build_role_suggestion(role: str, reason: str) -> list[TomlEntry]:
    return [TomlEntry("role", role, f"TODO: {reason}", is_commented_out=True)]
