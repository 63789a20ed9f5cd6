"""Converts between a declaration and the access rule that `install` stores."""

from typing import Any

from pydantic import TypeAdapter

from sightline.config.surface import Access, IndexDeclaration
from sightline.postgres.index_definition import IndexDefinition
from sightline.postgres.surfaces import AccessRule, build_key_definition

_ACCESS = TypeAdapter(Access)


def dump_access(access: Access) -> dict[str, Any]:
    """Return `AccessRule.access`. `version` only invalidates a cache, so it is omitted."""
    return dict(
        _ACCESS.dump_python(access, mode="json", exclude_defaults=True, exclude={"version"})
    )


def build_rule(access: Access, definition: IndexDefinition, active_sql: str | None) -> AccessRule:
    fields = dump_access(access)
    return AccessRule(
        source=definition.source,
        key=definition.key,
        scopes=definition.scopes,
        access=fields,
        active=active_sql,
    )


def build_declaration(surface: str, rule: AccessRule) -> tuple[IndexDeclaration, IndexDefinition]:
    """Return a declaration and a definition whose recheck applies `rule` and reads no text."""
    declaration = IndexDeclaration(surface, source=rule.source, access=Access(**rule.access))
    return declaration, build_key_definition(rule.source, rule.key, scopes=rule.scopes)
