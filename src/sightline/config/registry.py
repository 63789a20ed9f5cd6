"""The registry of declared surfaces, and the validation that needs no database."""

import re
from collections.abc import Collection, Iterable
from typing import NamedTuple

from sightline.config import sql_lexer
from sightline.config.engines import Engine
from sightline.config.sorts import BUILT_IN_SORTS
from sightline.config.surface import EXTRACTED_FORMATS, Access, IndexDeclaration, Operator
from sightline.errors import BadConfig, quote_value, suggest_name

USER_PLACEHOLDERS = ("actor", "claims")
REQUEST_PARAMETERS = (
    *("q", "types", "before", "after", "sort", "cursor", "limit", "within", "semanticRatio"),
)
# A filter may have one of these names. Over HTTP it then replaces the built-in parameter.
UNRESERVED_PARAMETERS = (
    *("match", "total", "facets", "facetPrefix", "facetLimit", "is", "page", "typos", "timeZone"),
)
DATE_OPERATORS = ("before", "after")
RESULT_FIELDS = (
    "resourceType",
    "id",
    "title",
    "safeSnippet",
    "createdAt",
    "url",
    "fullText",
    "citation",
)
_VALID_NAME = re.compile(r"[A-Za-z][A-Za-z0-9_-]{0,62}")
_NAME_HINT = "Use a letter, then up to 62 letters, digits, '_' or '-'."


class SurfaceSummary(NamedTuple):
    """One row of the list of surfaces. The field names are JSON keys of the command's output."""

    name: str
    enabled: bool
    index_type: str
    freshness: str
    engines: list[str]
    notes: str


class Registry:
    """Every declaration, by name. Only the enabled ones are indexed or searched."""

    def __init__(self, declarations: Iterable[IndexDeclaration] = ()) -> None:
        self.declared: dict[str, IndexDeclaration] = {}
        self.enabled: dict[str, IndexDeclaration] = {}
        for declaration in declarations:
            self.register(declaration)

    def register(self, declaration: IndexDeclaration) -> None:
        """Add `declaration`, or raise `BadConfig` if it is invalid or its name is taken."""
        name = declaration.name
        if not _VALID_NAME.fullmatch(name):
            raise BadConfig(f"{quote_value(name)} is not a valid surface name.", _NAME_HINT)
        if name in self.declared:
            raise BadConfig(f"surface.{name} is declared twice.")
        try:
            _validate_declaration(declaration)
        except BadConfig as error:
            raise BadConfig(f"surface.{name}: {error.message}", error.hint) from None
        self.declared[name] = declaration
        if declaration.enabled:
            self.enabled[name] = declaration

    def validate_source(self, name: str) -> IndexDeclaration:
        """Return the disabled declaration `name`, or raise `BadConfig` if its source is invalid."""
        _validate_source(self.declared[name])
        return self.declared[name]

    def list_surfaces(self, engine: Engine) -> list[SurfaceSummary]:
        """Return a summary of each declaration. `engine` supplies the default engines."""

        def list_engines(surface: IndexDeclaration) -> list[str]:
            text, vector = engine.select_engines(surface.engine)
            return [text] if surface.index_type == "text" or text == vector else [text, vector]

        return [
            SurfaceSummary(
                declaration.name,
                declaration.enabled,
                declaration.index_type,
                declaration.freshness,
                list_engines(declaration),
                declaration.notes,
            )
            for declaration in self.declared.values()
        ]

    @property
    def public(self) -> "Registry":
        """The surfaces that an anonymous request may search and list."""
        public = Registry()
        public.enabled = {
            name: declaration
            for name, declaration in self.enabled.items()
            if declaration.access.anonymous
        }
        public.declared = dict(public.enabled)
        return public

    @property
    def filters(self) -> list[str]:
        """The sorted names of the enabled surfaces' filters."""
        return sorted({name for surface in self.enabled.values() for name in surface.filters})

    @property
    def facets(self) -> list[str]:
        """The sorted names of the enabled surfaces' facets."""
        return sorted({name for surface in self.enabled.values() for name in surface.facets})

    @property
    def sorts(self) -> list[str]:
        """The built-in sorts, then the sorted names of the enabled surfaces' own."""
        names = {name for surface in self.enabled.values() for name in surface.sorts}
        return [*BUILT_IN_SORTS, *sorted(names)]

    @property
    def predicates(self) -> list[str]:
        """The sorted names of the enabled surfaces' predicates."""
        return sorted({name for surface in self.enabled.values() for name in surface.predicates})

    @property
    def operators(self) -> set[str]:
        """The names of the enabled surfaces' operators, in lower case."""
        return {name.lower() for surface in self.enabled.values() for name in surface.operators}


def _validate_declaration(declaration: IndexDeclaration) -> None:
    if not declaration.notes.strip():
        raise BadConfig("'notes' is required.", "Say why this is, or is not, searchable.")
    if declaration.enabled:
        _validate_source(declaration)
        _validate_access(declaration.access)
        _validate_roles(declaration.access)
        _validate_public_names(declaration)
        _validate_text_options(declaration)
        _validate_facets(declaration)
        _validate_sorts(declaration)
        _validate_predicates(declaration)
        _validate_operators(declaration)
        _validate_content(declaration)


def _validate_source(declaration: IndexDeclaration) -> None:
    """Validate the fields that define the rows and their text."""
    if (declaration.table is None) == (declaration.source is None):
        raise BadConfig("set exactly one of 'table' and 'source'.")
    if declaration.source is not None:
        sql_lexer.validate_fragment("source", declaration.source, ())
        if not declaration.key:
            raise BadConfig("'key' is required with 'source'.", "Name its unique column.")
    if not (declaration.text or declaration.chunks) and declaration.title is None:
        raise BadConfig("'text' is required.", "Name the columns to search.")
    for watch in declaration.watch:
        if watch.documents is not None:
            setting = f"watch.documents of {watch.table}"
            sql_lexer.validate_fragment(setting, watch.documents, ("keys",))


def _validate_access(access: Access) -> None:
    """Require exactly one complete access rule, and validate its SQL."""
    has_scope = access.scope is not None or access.scopes is not None
    rule_count = (access.owner is not None) + has_scope + bool(access.any) + access.signed_in
    if rule_count != 1:
        raise BadConfig(
            "access has more than one access rule."
            if rule_count
            else "an access rule is required.",
            "Set exactly one of access.owner, access.scope with access.scopes, "
            "access.any, or access.signed_in = true.",
        )
    for path in access.access_paths:
        if (path.scope is None) != (path.scopes is None):
            raise BadConfig("access.scope and access.scopes must be set together.")
        if (path.owner is None) == (path.scope is None):
            raise BadConfig("each entry of access.any needs 'owner', or 'scope' with 'scopes'.")
        if path.scopes is not None:
            sql_lexer.validate_fragment("access.scopes", path.scopes, USER_PLACEHOLDERS)
    for setting, sql in (("access.allow", access.allow), ("access.version", access.version)):
        if sql is not None:
            sql_lexer.validate_fragment(setting, sql, USER_PLACEHOLDERS)


def _validate_roles(access: Access) -> None:
    """Validate `role`, `anonymous_role` and `pre_request`."""
    for setting, role in (("role", access.role), ("anonymous_role", access.anonymous_role)):
        if role is not None and not (role.strip() and role.isprintable()):
            raise BadConfig(f"access.{setting}: {quote_value(role)} is not a role name.")
    if (function_name := access.pre_request) is not None:
        if not (function_name.strip() and function_name.isprintable()):
            raise BadConfig(
                f"access.pre_request: {quote_value(function_name)} is not a function name."
            )
        if not access.role:
            raise BadConfig("access.pre_request requires access.role.", "Use auth.active instead.")
    if access.role and access.anonymous:
        if access.anonymous_role in (None, access.role):
            raise BadConfig(
                "access.anonymous = true requires an anonymous_role that differs from access.role.",
                'Set access.anonymous_role. On Supabase it is "anon".',
            )
    elif access.anonymous_role:
        raise BadConfig("access.anonymous_role needs access.role and access.anonymous = true.")


def _validate_text_options(declaration: IndexDeclaration) -> None:
    """Require `formats`, `exact` and `substring` to name searchable columns."""
    text_columns = [*filter(None, [declaration.title]), *declaration.text]
    for setting in ("formats", "exact", "substring"):
        for name in getattr(declaration, setting):
            if name not in text_columns:
                message = f"{setting}: {quote_value(name)} is neither the title nor in 'text'."
                raise BadConfig(message, suggest_name(name, text_columns))


def _validate_content(declaration: IndexDeclaration) -> None:
    """Validate `chunks`, and `freshness` against `index_type`."""
    if declaration.freshness == "async_lazy" and declaration.index_type == "text":
        hint = 'Set index_type = "both", or remove freshness.'
        raise BadConfig(
            "freshness = 'async_lazy' defers vectors, but index_type = 'text' has none.", hint
        )
    if chunks := declaration.chunks:
        if chunks.format and chunks.format_column:
            raise BadConfig("set only one of chunks.format and chunks.format_column.")
        if chunks.format in EXTRACTED_FORMATS and chunks.revision is None:
            hint = "Name a column that changes whenever the file does."
            raise BadConfig(f"chunks.revision is required for the format {chunks.format!r}.", hint)


def _validate_name(setting: str, name: str) -> None:
    if not _VALID_NAME.fullmatch(name):
        raise BadConfig(f"{setting}: {quote_value(name)} is not a valid name.", _NAME_HINT)


def _validate_references(
    setting: str, names: Iterable[str], kind: str, declared_names: Collection[str]
) -> None:
    """Require each of `names` to be in `declared_names`, which are those of one `kind`."""
    for name in names:
        if name not in declared_names:
            message = f"{setting}: there is no {kind} {quote_value(name)}."
            raise BadConfig(message, suggest_name(name, declared_names))


def _validate_facets(declaration: IndexDeclaration) -> None:
    _validate_references("facets", declaration.facets, "filter", declaration.filters)
    _validate_references("facet_labels", declaration.facet_labels, "facet", declaration.facets)
    if len(set(declaration.facets)) < len(declaration.facets):
        raise BadConfig("facets names a filter twice.")


def _validate_sorts(declaration: IndexDeclaration) -> None:
    for name, columns in declaration.sorts.items():
        _validate_name("sorts", name)
        if name in BUILT_IN_SORTS:
            raise BadConfig(f"sorts: {name!r} is the name of a built-in sort.")
        column_names = [column.removeprefix("-") for column in columns]
        if not (column_names and all(column_names)):
            raise BadConfig(f"sorts.{name} needs a column.", 'Write "price", or "-price".')
        if len(set(column_names)) < len(column_names):
            raise BadConfig(f"sorts.{name} names a column twice.")


def _validate_predicates(declaration: IndexDeclaration) -> None:
    for name, predicate in declaration.predicates.items():
        _validate_name("predicates", name)
        if sum(other.lower() == name.lower() for other in declaration.predicates) > 1:
            raise BadConfig(f"predicates: the name {name.lower()!r} is already in use.")
        if (predicate.condition is None) == (predicate.keys is None):
            raise BadConfig(f"predicates.{name}: set exactly one of 'condition' and 'keys'.")
        sql = predicate.condition or predicate.keys or ""
        sql_lexer.validate_fragment(f"predicates.{name}", sql, USER_PLACEHOLDERS)


def _validate_operators(declaration: IndexDeclaration) -> None:
    used_names = set(DATE_OPERATORS)
    for name, operator in declaration.operators.items():
        _validate_name("operators", name)
        if name.lower() in used_names:
            raise BadConfig(f"operators: the name {name.lower()!r} is already in use.")
        used_names.add(name.lower())
        _validate_operator(f"operators.{name}", operator, declaration)


def _validate_operator(setting: str, operator: Operator, declaration: IndexDeclaration) -> None:
    if operator.filter is not None:
        _validate_references(setting, [operator.filter], "filter", declaration.filters)
    elif not (operator.predicates or operator.sorts):
        raise BadConfig(f"{setting} needs 'filter', 'predicates' or 'sorts'.")
    elif operator.lookup is not None or operator.bound:
        raise BadConfig(f"{setting}: 'lookup' and 'bound' require 'filter'.")
    if operator.lookup is not None and operator.bound:
        raise BadConfig(f"{setting}: set only one of 'lookup' and 'bound'.")
    _validate_references(setting, operator.predicates, "predicate", declaration.predicates)
    _validate_references(setting, operator.sorts, "sort", [*BUILT_IN_SORTS, *declaration.sorts])
    for field, placeholder, sql in (
        ("lookup", "value", operator.lookup),
        ("suggest", "prefix", operator.suggest),
    ):
        if sql is not None:
            placeholders = (placeholder, *USER_PLACEHOLDERS)
            sql_lexer.validate_fragment(f"{setting}.{field}", sql, placeholders)
            if placeholder not in sql_lexer.find_placeholders(sql):
                raise BadConfig(
                    f"{setting}.{field} does not use :{placeholder}, the text that the user typed."
                )


def _validate_public_names(declaration: IndexDeclaration) -> None:
    """Validate the names that appear in requests and results, and the `url` template."""
    for name in declaration.filters:
        _validate_name("filters", name)
        if name in REQUEST_PARAMETERS:
            raise BadConfig(f"filters: {name!r} is the name of a built-in parameter.")
    for name in declaration.show:
        if name in RESULT_FIELDS:
            raise BadConfig(
                f"show: {name!r} is the name of a built-in result field.",
                "Give the column another name in 'source'.",
            )
    try:
        declaration.url_parts  # noqa: B018
    except ValueError as error:
        raise BadConfig(f"'url' is not a template: {error}.", "Write /path/{column}.") from None
