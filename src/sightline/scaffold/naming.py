"""Naming conventions of tables and columns. Each pattern must match a whole normalized name."""

import re

from sightline.install.epoch_units import build_epoch_conversion_sql
from sightline.postgres.introspection import ForeignKey, Table, TableColumn, normalize_name


def _compile_exact(words: str) -> re.Pattern[str]:
    """Return a pattern for a name that is one of the space-separated `words`."""
    return re.compile("|".join(words.split()))


def _compile_suffix(words: str) -> re.Pattern[str]:
    """Return a pattern for a name that ends with one of `words`."""
    return re.compile(rf"(.*_)?({_compile_exact(words).pattern})")


def _compile_infix(words: str) -> re.Pattern[str]:
    """Return a pattern for a name that contains one of `words`, optionally numbered."""
    return re.compile(rf"(.*_)?({_compile_exact(words).pattern})\d*(_.*)?")


def _compile_reference(words: str) -> re.Pattern[str]:
    """Return a pattern for a column that references one of `words`, as in author_id."""
    return re.compile(rf"({_compile_exact(words).pattern})(_user)?(_?id|_uuid)?")


USER_TABLE = _compile_exact("user auth_user app_user asp_net_user")
USER_LIKE_TABLE = _compile_suffix("\\w*user member person account profile employee customer staff")
CREDENTIAL_COLUMN = _compile_infix("\\w*passw\\w* email username login")
TENANT_TABLE = _compile_suffix(
    "tenant organi[sz]ation org company account workspace team school clinic firm"
)
OUTERMOST_TENANT_TABLE = _compile_suffix("tenant organi[sz]ation org company account workspace")
TENANT_COLUMN = _compile_reference(TENANT_TABLE.pattern)
MEMBERSHIP_TABLE = _compile_suffix(
    "member membership participant participation collaborator collaboration enroll?ment "
    "access permission share grant acl staff role"
)
PARTICIPANT_TABLE = _compile_suffix("participant participation")
# The other words of a join table that grants access, as in topic_allowed_users.
GRANT_WORDS = {"allowed", "authorized", "authorised", "permitted", "shared"}
USER_GROUP_TABLE = _compile_suffix("group team role")
ROLE_TABLE = _compile_suffix("role permission")
# Tables that a membership table may reference besides its group.
NON_GROUP_TABLE = _compile_suffix(
    "role permission plan level status type user member membership profile person"
)
# Tables that may restrict access by rules that cannot be inferred.
RESTRICTION_TABLE = _compile_suffix(
    "entitlement purchase subscription licen[cs]e unlock rule overwrite restriction ban"
)
# Tables whose rows belong to one user, even inside a group.
PERSONAL_TABLE = _compile_infix(
    "draft note notification bookmark journal diary reminder favou?rite saved private"
)

CONTENT_TABLE = _compile_suffix(
    "message post comment article document page note issue ticket task topic reply story entry "
    "lesson product"
)
CREDENTIAL_TABLE = re.compile(
    _compile_infix(
        r"\w*(oauth|passw|passkey|webauthn|credential|openid|oidc|saml)\w* o_auth secret "
        "(second|two)_factor 2fa mfa t?otp sso single_sign_on "
        "(api|access|security|ssh|gpg|pgp|private|signing)_?key "
        "(backup|recovery|verification|auth|authorization|login|access)_?code"
    ).pattern
    + "|"
    + _compile_suffix(
        r"\w*token nonce key auth authenticator associated_account invite push_subscription"
    ).pattern
)

OWNER_COLUMN = _compile_reference(
    "user owner profile member person customer account student patient employee"
)
AUTHOR_COLUMN = _compile_reference("author sender from uploader requester reporter buyer seller")
RECIPIENT_COLUMN = _compile_reference("recipient receiver to assignee assigned_to")
CREATOR_COLUMN = _compile_reference("creator created_by")
# Treated as a user id even with no foreign key.
USER_COLUMN = _compile_exact("(user|owner|author|sender|recipient|creator|created_by)_?id")
POLYMORPHIC_PARENT_COLUMN = _compile_reference(
    r"\w+able parent target subject resource record container context object entity"
)
# A column of a parent that references one of its children.
CHILD_REFERENCE_COLUMN = re.compile(
    r"(last|latest|first|default|current|pinned|primary|featured|active)_.*"
)

TITLE_COLUMN = _compile_exact("title subject headline name full_name display_name")
BODY_COLUMN = _compile_exact(
    "body content message text raw description comment note summary abstract caption transcript "
    "question answer bio"
)
CREATED_AT_COLUMN = _compile_exact(
    "(created?|inserted|sent|posted|published|creation|pub)(_?(at|on|date|time))? "
    "date_(created|joined) create_time timestamp"
)
HTML_COLUMN = _compile_infix("html")
MARKDOWN_COLUMN = _compile_infix("markdown md")

# An integer with such a name is a time since 1970, and 0 means unset.
_EPOCH_COLUMN = _compile_suffix("at on date time timestamp created expiry until till")
_DELETED_WORDS = "(soft_)?deleted? discarded removed trashed destroyed"
_INACTIVE_WORDS = (
    f"{_DELETED_WORDS} left revoked banned suspended deactivated disabled blocked "
    "cancell?ed terminated"
)
DELETED_COLUMN = re.compile(
    rf"(is_?|date_)?({_compile_exact(_DELETED_WORDS).pattern})(_?(at|on|date))?"
)
INACTIVE_COLUMN = re.compile(
    rf"(is_?|date_)?({_compile_exact(_INACTIVE_WORDS).pattern})(_?(at|on|date))?"
)
SUSPENSION_END_COLUMN = re.compile(r"(suspended|banned|blocked|disabled)_(till|until)")
ACTIVE_COLUMN = _compile_exact("(is_?)?(active|enabled)")
ACCEPTED_COLUMN = _compile_exact("(is_?)?(accepted|approved) (accepted|approved)_at")
EXPIRY_COLUMN = _compile_exact(
    "(expir(e|es|ed|y|ation)|end|ended)_?(at|on|date|time) expiry valid_(until|to)"
)
STATUS_COLUMN = _compile_exact("status state")
ACTIVE_STATUSES = ("active", "accepted", "approved", "confirmed", "joined")
PRIVATE_COLUMN = _compile_exact("(is_?)?(private|draft|hidden|internal|confidential)")
PUBLISHED_COLUMN = _compile_exact("(is_?)?(published|visible) published_at")
PUBLIC_COLUMN = _compile_exact("(is_?)?public")
RESTRICTED_COLUMN = _compile_exact("(is_?|read_)?restricted (is_?)?private")
# These may select who reads a row, by values that only the application knows.
AUDIENCE_COLUMN = _compile_exact(
    "visibility(_level)? privacy audience access_level (is_?)?public (is_?|read_)?restricted"
)
# These may mark rows that no reader sees, such as a draft or a moderator's note.
ROW_STATE_COLUMN = _compile_exact("status state published_at ((post|message|comment)_)?type")
# A table that has these records what a user has read or follows.
READ_STATE_COLUMN = _compile_infix(
    r"last_?(read|seen|view|visit)\w* \w*unread\w* read_at viewed notification_level liked"
)
FOLLOW_COLUMN = _compile_exact("(is_?)?(following|watching|subscribed)")
MEMBER_ROLE_COLUMN = _compile_exact("role(_id)? permission access_level (is_?)?(owner|admin)")

SECRET_COLUMN = _compile_infix(
    "\\w*(passw|passphrase|passcode|secret|token|credential|apikey|crypt|cipher)\\w* "
    "pass pw pwd hash hashed digest salt key otp totp mfa 2fa factor pin jwt bearer nonce cookie "
    "signature recovery backup_code auth authorization verifier dsn connection_string security "
    "ssn iban cvv card_number"
)
SECRET_VALUE_COLUMN = _compile_suffix(
    r"\w*(password|secret|token) (password|token|key)_(hash|digest) (api|private|secret)_?key"
)
# Unpublished or derived copies of another column.
_COPY_COLUMN = _compile_infix("draft cooked rendered processed cached lower fancy excerpt")
_AUDIT_COLUMN = _compile_infix(
    "audit\\w* by ip user_agent whodunnit change changelog old_value new_value trace"
)
_CONFIDENTIAL_COLUMN = _compile_infix("internal admin private moderator email phone")
_IDENTIFIER_COLUMN = _compile_suffix(
    "id uuid guid sid type kind status state role slug code url uri href link path avatar image "
    "icon colou?r locale language lang timezone currency mime format version checksum sha\\d* "
    "provider scope visibility priority"
)
_MIN_TEXT_LENGTH = 16
_FLAG_KINDS = ("time", "boolean", "integer")

_SUPABASE_SCHEMAS = _compile_exact(
    "auth storage realtime vault extension graphql.* pgsodium.* net cron"
)
_TOOL_SCHEMAS = _compile_exact(
    "supabase_.* hdb_.* graphile_.* pgboss drizzle timescaledb_.* audit.*"
)
_FRAMEWORK_TABLE = _compile_exact(
    "(django|socialaccount|authtoken|oauth2?|celery|guardian|reversion|axe|silk|otp)_.* "
    "auth_(group|permission|user_).* account_email.* \\w+_historical.* "
    "(active_storage|action_text|action_mailbox|solid_(queue|cache|cable)|flipper|pghero)_.* "
    "(good|delayed|que|oban|failed)_job.* ar_internal_metadata friendly_id_slug "
    "pg_search_document (.*_)?migration(_lock|_history)? alembic_version flyway_.* "
    "databasechangelog.* goose_db_version sequelize_meta asp_net_(role|user_).* "
    "(.*_)?(audit.*|search_data)"
)
# These apply only to a table with no title column: a conference has sessions too.
_INFRASTRUCTURE_TABLE = _compile_suffix(
    "session version log history job cache setting config outbox webhook revision stat"
)


def is_infrastructure_table(table: Table, is_supabase: bool) -> bool:
    """Return whether `table` belongs to a framework or a tool, or stores jobs, logs or settings."""
    schema = normalize_name(table.schema)
    if _TOOL_SCHEMAS.fullmatch(schema) or (is_supabase and _SUPABASE_SCHEMAS.fullmatch(schema)):
        return True
    has_title = any(column.normalized_name == "title" for column in table.columns)
    return bool(
        _FRAMEWORK_TABLE.fullmatch(table.normalized_name)
        or (_INFRASTRUCTURE_TABLE.fullmatch(table.normalized_name) and not has_title)
    )


def is_free_text(column: TableColumn) -> bool:
    """Return whether the textual `column` is neither confidential, a copy nor an identifier."""
    is_short = column.allowed_values or (column.max_length or _MIN_TEXT_LENGTH) < _MIN_TEXT_LENGTH
    excluded_patterns = (
        SECRET_COLUMN,
        _AUDIT_COLUMN,
        _CONFIDENTIAL_COLUMN,
        _COPY_COLUMN,
        _IDENTIFIER_COLUMN,
        CREATOR_COLUMN,
        USER_COLUMN,
    )
    name = column.normalized_name
    return not (is_short or any(pattern.fullmatch(name) for pattern in excluded_patterns))


def find_time_columns(table: Table, pattern: re.Pattern[str]) -> list[TableColumn]:
    """Return the timestamps, dates and epoch numbers of `table` that match `pattern`."""
    return [
        column
        for column in table.find_columns(pattern, "time", "integer")
        if column.kind == "time" or _EPOCH_COLUMN.fullmatch(column.normalized_name)
    ]


def build_time_sql(column: TableColumn, alias: str) -> str:
    """Return SQL for one of `find_time_columns` as a timestamp or a date."""
    reference = f"{alias}.{column.sql}"
    if column.kind == "time":
        return reference
    is_seconds = column.type != "bigint"
    return f"to_timestamp({reference})" if is_seconds else build_epoch_conversion_sql(reference)


def build_flag_condition(column: TableColumn, alias: str, is_set: bool) -> str:
    """Return SQL that tests a boolean, a time, or an integer for which 0 means unset."""
    reference = f"{alias}.{column.sql}"
    if column.kind == "integer":
        return f"coalesce({reference}, 0) {'<>' if is_set else '='} 0"
    if column.kind == "time":
        return f"{reference} IS {'NOT NULL' if is_set else 'NULL'}"
    return reference if is_set else f"{reference} IS NOT TRUE"


def build_unset_conditions(table: Table, flag: re.Pattern[str], alias: str) -> list[str]:
    """Return SQL conditions that each column matching `flag` is unset in the table `alias`.

    They are also true where an outer join found no row.
    """
    columns = table.find_columns(flag, *_FLAG_KINDS)
    return [build_flag_condition(column, alias, is_set=False) for column in columns]


def build_active_conditions(table: Table, alias: str) -> list[str]:
    """Return SQL conditions that the user or membership `alias` is active and has not ended."""
    suspension_ends = find_time_columns(table, SUSPENSION_END_COLUMN)
    # The time at which a temporary suspension started stays set after its end.
    start_names = {f"{column.normalized_name.split('_')[0]}_at" for column in suspension_ends}
    conditions = [
        build_flag_condition(column, alias, is_set=False)
        for column in table.find_columns(INACTIVE_COLUMN, *_FLAG_KINDS)
        if column.normalized_name not in start_names
    ]
    conditions += (f"({build_time_sql(c, alias)} > now()) IS NOT TRUE" for c in suspension_ends)
    for column in table.find_columns(ACTIVE_COLUMN, *_FLAG_KINDS):
        conditions.append(build_flag_condition(column, alias, is_set=True))
    for column in find_time_columns(table, EXPIRY_COLUMN):
        is_unset = build_flag_condition(column, alias, is_set=False)
        conditions.append(f"({is_unset} OR {build_time_sql(column, alias)} > now())")
    for column in table.find_columns(STATUS_COLUMN):
        if statuses := [f"'{value}'" for value in list_active_statuses(column)]:
            conditions.append(f"{alias}.{column.sql} IN ({', '.join(statuses)})")
    return conditions


def build_membership_conditions(table: Table, alias: str) -> list[str]:
    """Return SQL conditions that the membership `alias` has been accepted and is active."""
    accepted_columns = table.find_columns(ACCEPTED_COLUMN, *_FLAG_KINDS)
    conditions = [build_flag_condition(column, alias, is_set=True) for column in accepted_columns]
    return conditions + build_active_conditions(table, alias)


def build_owner_conditions(table: Table, owner: TableColumn, alias: str) -> list[str]:
    """Return SQL conditions that the user in `owner` has not deleted their copy of the row.

    For sender_id, the flag is a column such as sender_visible or deleted_by_sender.
    """
    role = re.escape(re.sub(r"(_user)?(_id|_uuid)?$", "", owner.normalized_name)) + "(_user)?"
    hidden = f"(is_)?({_compile_exact(_DELETED_WORDS).pattern}|hidden)"
    hidden_flag, visible_flag = (
        re.compile(rf"({role}_{word}|{word}_(by|for|to)_{role})(_at|_on)?")
        for word in (hidden, "(is_)?visible")
    )
    return build_unset_conditions(table, hidden_flag, alias) + [
        build_flag_condition(column, alias, is_set=True)
        for column in table.find_columns(visible_flag, *_FLAG_KINDS)
    ]


def list_active_statuses(column: TableColumn) -> list[str]:
    return [value for value in column.allowed_values if value.lower() in ACTIVE_STATUSES]


def is_polymorphic(table: Table, column: TableColumn) -> bool:
    """Return whether a sibling such as owner_type names the table that `column` references."""
    type_name = f"{column.normalized_name.removesuffix('_id')}_type"
    return any(other.normalized_name == type_name for other in table.columns)


def infer_foreign_keys(tables: list[Table]) -> None:
    """Add a foreign key to `tables` for each column that is named after a table, as project_id is.

    Rails, and Prisma in one mode, declare no constraint for such a column.
    """
    targets = {
        (table.schema, table.normalized_name): table for table in tables if len(table.key) == 1
    }
    for table in tables:
        for column in table.non_foreign_key_columns:
            stem = column.normalized_name.removesuffix("_id")
            if stem == column.normalized_name or is_polymorphic(table, column):
                continue
            target = targets.get((table.schema, stem))
            if target and target is not table and target.key[0].kind == column.kind:
                table.foreign_keys.append(ForeignKey((column,), target, target.key))
