"""Validation of declarations and of sightline.toml, which needs no database."""

import pytest

from sightline import IndexDeclaration, Sightline, SightlineError
from sightline.postgres.statement import Statement
from tests.support.chat import MESSAGE_TOML, declare_message, declare_message_access, declare_table

URL = "postgresql://localhost/unused"


def load_config(tmp_path, content):
    path = tmp_path / "sightline.toml"
    if isinstance(content, str):
        content = f'database.url = "{URL}"\n{content}'.encode()
    path.write_bytes(content)
    return Sightline.from_config(path)


def test_surface_is_disabled_by_default_and_requires_only_notes():
    app = Sightline(URL, [IndexDeclaration("audit", notes="Never searchable.")])
    assert (list(app.registry.declared), app.registry.enabled) == (["audit"], {})


@pytest.mark.parametrize(
    ("declaration", "expected_message"),
    [
        (IndexDeclaration("audit"), "'notes' is required"),
        (declare_message(notes=" "), "'notes' is required"),
        (declare_message(access={}), "an access rule is required"),
        (declare_message(access={"allow": "doc.id = 1"}), "an access rule is required"),
        (declare_message_access(owner="author_id"), "more than one access rule"),
        (declare_message_access(signed_in=True), "more than one access rule"),
        (declare_message_access(scopes=None), "must be set together"),
        (declare_message(access={"any": [{}]}), "each entry of access.any"),
        (declare_message(table="messages"), "exactly one of 'table' and 'source'"),
        (declare_message(key=()), "'key' is required"),
        (declare_message(text=()), "'text' is required"),
        (declare_message(name="a/b"), "not a valid surface name"),
        (declare_message(filters={"limit": "id"}), "built-in parameter"),
        (declare_message(facets=["channelId"]), "facets: there is no filter 'channelId'"),
        (declare_message(facets=["channelIds"] * 2), "names a filter twice"),
        (declare_message(facet_labels={"channelIds": "name"}), "there is no facet 'channelIds'"),
        (declare_message(sorts={"oldest": "id"}), "built-in sort"),
        (declare_message(sorts={"top": "-"}), "sorts.top needs a column"),
        (declare_message(sorts={"top": ["id", "-id"]}), "names a column twice"),
        (declare_message(predicates={"a b": "true"}), "not a valid name"),
        (declare_message(predicates={"a": "true", "A": "true"}), "already in use"),
        (declare_message(predicates={"a": {}}), "exactly one of 'condition' and 'keys'"),
        (declare_message(predicates={"a": {"keys": "SELECT :me"}}), "unknown placeholder :me"),
        (declare_message(operators={"o": {}}), "needs 'filter', 'predicates' or 'sorts'"),
        (declare_message(operators={"o": {"sorts": ["top"]}}), "there is no sort 'top'"),
        (declare_message(operators={"o": {"predicates": ["a"]}}), "there is no predicate 'a'"),
        (declare_message(operators={"o": {"sorts": "newest", "bound": "gt"}}), "require 'filter'"),
        (
            declare_message(operators={"o": {"filter": "channelIds", "suggest": "SELECT 1"}}),
            "does not use :prefix",
        ),
        (declare_message(show=["id"]), "built-in result field"),
        (declare_message(url="/{id"), "not a template"),
        (declare_message_access(scopes="SELECT 1 WHERE 1 = :acter"), "Did you mean ':actor'"),
        (declare_message_access(scopes="SELECT $1"), "unknown placeholder"),
        (declare_message(source="SELECT :actor"), "It takes none"),
        (declare_message_access(allow="true) OR (true"), "unbalanced"),
        (declare_message_access(allow="true; SELECT 1"), "one statement"),
        (declare_message_access(allow="doc.a = 'x"), "never closes"),
        (declare_message_access(role=""), "is not a role name"),
        (declare_message_access(role="a\0"), "is not a role name"),
        (declare_message_access(role="a", anonymous=True), "differs from access.role"),
        (
            declare_message_access(role="a", anonymous=True, anonymous_role="a"),
            "differs from access.role",
        ),
        (declare_message_access(role="a", anonymous_role="b"), "anonymous_role needs"),
        (declare_message_access(anonymous=True, anonymous_role="b"), "anonymous_role needs"),
        (declare_message_access(allow=""), "is empty"),
        (declare_message_access(allow="-- later"), "is empty"),
    ],
)
def test_invalid_declaration_is_rejected_at_registration(declaration, expected_message):
    with pytest.raises(SightlineError, match=expected_message):
        Sightline(URL, [declaration])


def test_duplicate_surface_name_is_rejected():
    with pytest.raises(SightlineError, match="declared twice"):
        Sightline(URL, [declare_table("a"), declare_table("a")])


def test_unknown_field_error_suggests_closest_name():
    with pytest.raises(SightlineError, match=r"surface.a: unknown field 'txet'.*'text'"):
        IndexDeclaration("a", txet=["body"])


@pytest.mark.parametrize(
    ("line", "expected_message"),
    [
        ('titel = "x"', r"surface.message: unknown field 'titel'. Did you mean 'title'"),
        ('access.alow = "x"', r"'access.alow'. Did you mean 'allow'"),
        ('watch = [{ table = "t", colum = "x" }]', r"'watch.colum'. Did you mean 'column'"),
        ("[limit]", r"Did you mean 'limits'"),
        ("[limits]\npage_size = 0", r"limits.page_size: should be greater than 0"),
        ('weight = "heavy"', r"weight: should be a valid number"),
        ('[auth]\njwks_url = "http://keys.example"', "must be an https address"),
        ("title = “x”", r"not valid TOML.*line 12"),
    ],
)
def test_config_error_names_the_setting(tmp_path, line, expected_message):
    with pytest.raises(SightlineError, match=expected_message):
        load_config(tmp_path, MESSAGE_TOML + line)


@pytest.mark.parametrize(
    ("line", "expected_message"),
    [
        ('language = "frensh"', "surface.message: language: .*'frensh'. Did you mean 'french'"),
        ('formats = { bdy = "html" }', "formats: 'bdy' is neither .* Did you mean 'body'"),
        ('formats = { body = "rst" }', "formats.body cannot be 'rst': use 'text', 'markdown'"),
        ('exact = ["bdy"]', "exact: 'bdy' is neither"),
        ('operators.in = { filter = "channelId" }', "no filter 'channelId'. Did you mean"),
        ('operators.before = { filter = "channelIds" }', "'before' is already in use"),
        ('operators."a b" = { filter = "channelIds" }', "operators: 'a b' is not a valid name"),
        ('operators.in = { filter = "channelIds", lookup = "SELECT 1" }', "does not use :value"),
        ('operators.in = { filter = "channelIds", lookp = "" }', "Did you mean 'lookup'"),
        ('[engine]\npath = "a\\u0000"', "engine.path"),
    ],
)
def test_text_option_error_names_the_setting(tmp_path, line, expected_message):
    with pytest.raises(SightlineError, match=expected_message):
        load_config(tmp_path, MESSAGE_TOML + line)


@pytest.mark.parametrize(
    "encode",
    [
        lambda text: text.encode("utf-8-sig"),
        lambda text: text.replace("\n", "\r\n").encode(),
        lambda text: text.replace('["body"]', '"body"').encode(),
    ],
)
def test_bom_crlf_and_scalar_column_load_identically(tmp_path, encode):
    expected = load_config(tmp_path, MESSAGE_TOML).registry.enabled
    assert (
        load_config(tmp_path, encode(f'database.url = "{URL}"{MESSAGE_TOML}')).registry.enabled
        == expected
    )


def test_non_utf8_file_is_rejected(tmp_path):
    with pytest.raises(SightlineError, match="not UTF-8"):
        load_config(tmp_path, MESSAGE_TOML.encode("utf-16"))


def test_malformed_url_error_omits_password():
    with pytest.raises(SightlineError, match="malformed") as error:
        Sightline("postgres//app:hunter2@db/app")
    assert "hunter2" not in str(error.value)


def test_placeholders_are_not_found_in_strings_comments_casts_or_slices():
    literal_sql = (
        "':actor' E'\\':actor' \":actor\" $x$ :actor $x$ a::text b[1:n] /* :actor */ -- :actor\n"
    )
    statement = Statement(f"{literal_sql} :actor=:actor::int, :claims ->> 'a' LIKE '100%'")
    assert statement.sql == f"{literal_sql} $1=$2::int, ($3::jsonb) ->> 'a' LIKE '100%'"
    assert statement.parameter_names == ["actor", "actor", "claims"]
