"""Split names that have no separators, as unquoted CamelCase leaves them: channelid, deleteat."""

from sightline.postgres.introspection import Table, normalize_name

# The last words of the names that `naming` classifies.
_CONVENTIONAL_WORDS = (
    "id at by ip url uri path type kind status state name key hash code secret token password "
    "email version time date data user member membership participant role permission session log "
    "history job cache setting config webhook"
)
_MIN_PREFIX_LENGTH = 2
_UNSPLIT_WORDS = ("username", "password")


def split_joined_names(tables: list[Table]) -> None:
    """Add underscores to the normalized names in `tables`, if most references are like userid."""
    table_names = {table.normalized_name for table in tables}
    column_names = [column.normalized_name for table in tables for column in table.columns]
    joined_count, separated_count = (
        sum(name.endswith(end) and name.removesuffix(end) in table_names for name in column_names)
        for end in ("id", "_id")
    )
    if joined_count <= separated_count:
        return
    words = sorted(_CONVENTIONAL_WORDS.split(), key=len, reverse=True)
    for table in tables:
        table.normalized_name = _split_name(table.normalized_name, words)
        for column in table.columns:
            column.normalized_name = _split_name(column.normalized_name, words)


def _split_name(name: str, words: list[str]) -> str:
    """Return `name` with each of its trailing `words`, which are longest first, split off."""
    if "_" in name or name in words or name in _UNSPLIT_WORDS:
        return name
    for word in words:
        prefix = name.removesuffix(word)
        if prefix != name and len(prefix) >= _MIN_PREFIX_LENGTH + (len(word) == 2):
            return f"{_split_name(normalize_name(prefix), words)}_{word}"
    return name
