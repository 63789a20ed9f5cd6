"""Each draft is enabled and searched. Every row in fixtures/schemas contains "kiwi"."""

import random
import re
import tomllib
from unittest.mock import patch

import pytest
from psycopg.sql import Identifier

from sightline import Sightline, SightlineError
from sightline.demo.community import load_example
from tests.support.paths import FIXTURES_DIRECTORY
from tests.support.search import search_pages
from tests.support.stored_formats import build_rich_text


class Draft:
    """The file that `init` generates for `environment`, and an app that uses it."""

    def __init__(self, environment, url=None, tables=None):
        """Draft `tables`, or by default every table that `init` drafts or lists."""
        self.environment = environment
        url, path = url or environment.url, environment.directory / "draft.toml"
        with patch("sightline.scaffold.generate.MAX_DEFAULT_TABLES", None):
            self.result = Sightline.init(url, path, tables or ())
        self.text = self.result.path.read_text()
        self.surfaces = tomllib.loads(self.text).get("surface", {})

    def uncomment_candidates(self, surface, *patterns):
        """Give `surface` the candidate rules that match one of `patterns`."""
        start = self.text.index(f"[surface.{surface}.access]")
        end = self.text.index("\n]", start)
        access = re.sub(rf"# (?=\{{.*\b({'|'.join(patterns)})\b)", "", self.text[start:end])
        self.text = self.text[:start] + access + self.text[end:]
        self.result.without_rule.remove(surface)

    def enable_surfaces(self, names):
        text = self.text
        for name in names:
            text = text.replace(
                f"[surface.{name}]\nenabled = false", f"[surface.{name}]\nenabled = true"
            )
        return self.environment.configure_app(re.sub(r"\[database\]\n.*\nurl = .*", "", text))

    def enable_and_sync(self, expected_warning="^$"):
        """Enable every surface that has an access rule, index them, and return this draft."""
        self.app = self.enable_surfaces(set(self.surfaces) - set(self.result.without_rule))
        assert [
            warning
            for warning in self.app.install().warnings
            if not re.search(f"a missing index|{expected_warning}", warning.message)
        ] == []
        self.app.sync()
        return self

    def search_as(self, user):
        """Return "<surface> <id>" for each document that `user` finds."""
        pages = search_pages(self.app, "kiwi", user)
        return {f"{result.resource_type} {result.id}" for page in pages for result in page.results}

    def execute_and_sync(self, statement):
        """Execute `statement`, sync, and assert that the indexes match the database."""
        self.environment.execute(statement)
        self.app.sync()
        assert not any(
            result.missing or result.stale or result.orphaned
            for result in self.app.reconcile(full=True)
        )


@pytest.fixture
def load_schema(create_environment):
    """A function that returns an environment with a schema of fixtures/schemas."""

    def load_schema(name):
        environment = create_environment()
        environment.execute((FIXTURES_DIRECTORY / "schemas" / f"{name}.sql").read_text())
        return environment

    return load_schema


@pytest.fixture
def create_synced_draft(load_schema):
    """A function that returns the synced `Draft` of a schema in fixtures/schemas."""
    return lambda name: Draft(load_schema(name)).enable_and_sync()


def test_init_drafts_surfaces_for_django_schema(create_synced_draft):
    draft = create_synced_draft("django")
    tables = {"queue", "label", "ticket", "reply", "attachment"}
    assert set(draft.surfaces) == {"auth_user", *(f"desk_{name}" for name in tables)}
    assert sorted(draft.result.without_rule) == ["auth_user", "desk_label"]
    assert not re.search("password|secret|updated_by|ip_address|email|django", draft.text)
    assert draft.surfaces["desk_reply"]["formats"] == {"body_html": "html"}
    assert draft.surfaces["desk_ticket"]["time"] == "created"
    for user in "12":
        assert draft.search_as(user) == {f"desk_{name} {user}" for name in tables - {"label"}}
    assert draft.search_as(3) == set()
    draft.execute_and_sync("UPDATE desk_ticket SET queue_id = 2 WHERE id = 1")
    assert draft.search_as(1) == {"desk_queue 1"}
    assert {"desk_reply 1", "desk_attachment 1"} < draft.search_as(2)
    draft.execute_and_sync("UPDATE desk_queue SET is_deleted = true WHERE id = 2")
    assert draft.search_as(2) == set()
    draft.execute_and_sync("UPDATE desk_queue SET is_deleted = false")
    assert len(draft.search_as(2)) == 7


def test_init_drafts_surfaces_for_rails_schema(create_synced_draft):
    draft = create_synced_draft("rails")
    assert sorted(draft.result.without_rule) == ["country", "leaflet", "remark"]
    assert not re.search("password|token|_ip|version|metadata|blob", draft.text)
    assert "public.imports has text, and is left out: it has no primary key" in draft.text
    shared = {"account 1", "animal 1", "diagnose 1"}
    assert draft.search_as(1) == shared | {"reminder 1", "letter 1"}
    assert draft.search_as(3) == shared | {"reminder 2", "letter 2"}
    assert draft.search_as(2) == {
        "account 2",
        "animal 2",
        "diagnose 2",
        "letter 1",
        "letter 2",
        "warning 1",
    }
    draft.execute_and_sync("UPDATE accounts SET discarded_at = now() WHERE id = 1")
    assert draft.search_as(1) == {"letter 1"}


def test_init_drafts_surfaces_for_prisma_schema(create_synced_draft):
    draft = create_synced_draft("prisma")
    assert set(draft.surfaces) == {"kitchen", "cookbook", "recipe", "menu", "review"}
    assert not re.search("(?i)password|token|apiKey", draft.text)
    assert draft.search_as(1) == {"kitchen k", "cookbook a", "recipe a1", "menu m", "review r"}
    assert draft.search_as(2) == {"cookbook a", "cookbook b", "recipe a1", "recipe b1", "review r"}
    assert draft.search_as(3) == {"kitchen k", "review s"}
    draft.execute_and_sync(
        'UPDATE "Cookbook" SET "deletedAt" = now(); UPDATE "Menu" SET "authorId" = \'3\''
    )
    assert draft.search_as(3) == {"kitchen k", "review s", "menu m", "review r"}
    assert draft.search_as(2) == {"review r"}


def test_init_supports_composite_keys_and_partitions(create_synced_draft):
    draft = create_synced_draft("fleet")
    assert set(draft.surfaces) == {"ship", "sighting", "sketch", "cabin", "whisper"}
    assert sorted(draft.result.without_rule) == ["cabin", "whisper"]
    assert draft.surfaces["sighting"]["text"] == ["order"]
    assert draft.search_as(1) == {'ship [1, "abc"]', 'sighting [1, "2026-05-01"]', "sketch 1"}
    assert draft.search_as(3) == set()
    draft.execute_and_sync('UPDATE "Fleet".sightings_2026 SET tenant = 2')
    assert len(draft.search_as(2)) == 5
    draft.execute_and_sync('UPDATE "Fleet".ships SET removed_at = now() WHERE tenant = 2')
    assert draft.search_as(2) == set()


def test_init_drafts_surfaces_for_supabase_schema(create_synced_draft):
    draft = create_synced_draft("supabase")
    assert set(draft.surfaces) == {"profile", "plot", "tip", "harvest", "ledger"}
    assert draft.result.without_rule == ["ledger"]
    assert draft.surfaces["plot"]["access"] == {"role": "authenticated", "owner": "gardener"}
    assert [draft.search_as(f"{user:032}") for user in (1, 2, 3)] == [
        {"plot 1", "tip 1"},
        {"plot 2", "tip 1", "tip 2"},
        {"harvest 1", "tip 1"},
    ]


def test_init_drafts_surfaces_for_community_example_schema(create_environment):
    load_example((environment := create_environment()).url)
    draft = Draft(environment)
    draft.uncomment_candidates("message", "participants", "memberships")
    draft.enable_and_sync()
    assert draft.app.search("starter", actor=1).results
    assert not draft.app.search("starter", actor=999).results
    assert re.search(r"\[surface.lesson.access\]\n# TODO(.*\n#)*.*entitlements", draft.text)


def test_uncertain_rule_is_a_todo_whose_candidates_give_the_right_search(load_schema):
    draft = Draft(load_schema("bulletin_board"), tables=["replies"])
    assert list(draft.surfaces) == draft.result.without_rule == ["reply"]
    assert draft.surfaces["reply"]["text"] == ["raw"]
    assert "thread_users may only record what users read or follow" in draft.text
    with pytest.raises(SightlineError, match="an access rule is required"):
        draft.enable_surfaces(["reply"])
    draft.uncomment_candidates("reply", "thread_allowed_users", "board_groups", "restricted")
    draft.enable_and_sync(expected_warning="ignores the user")
    assert [draft.search_as(user) for user in (1, 2, 3, 4)] == [
        {"reply 1", "reply 2"},
        {"reply 1", "reply 3"},
        {"reply 1"},
        set(),
    ]
    draft.execute_and_sync("UPDATE threads SET board_id = 2 WHERE id = 1")
    assert draft.search_as(3) == set()


def test_init_splits_joined_names_and_converts_epoch_times(create_synced_draft):
    draft = create_synced_draft("radio")
    assert set(draft.surfaces) == {"station", "call"}
    assert [draft.search_as(user) for user in "abcde"] == [
        {"station s", "call 1"},
        set(),
        set(),
        set(),
        {"station s", "call 1"},
    ]
    [call] = draft.app.search("kiwi", actor="a", types=["call"]).results
    assert call.created_at.isoformat() == "2026-01-01T00:00:00+00:00"
    draft.execute_and_sync("UPDATE stations SET deleteat = 1767225600000")
    assert draft.search_as("a") == set()


@pytest.mark.parametrize(
    ("change", "doubt"),
    [
        ("ALTER TABLE cards ADD visibility int", "cards.visibility may select who reads a row"),
        ("ALTER TABLE cards ADD parent_id int, ADD parent_type text", "any of several tables"),
        ("ALTER TABLE cards ALTER deck_id DROP NOT NULL", "need not belong to any of decks"),
        ("ALTER TABLE deck_members ADD state int", "only for some values of state"),
        ("ALTER TABLE deck_members ADD following bool", "only record what users read or follow"),
        ("CREATE TABLE deck_bans (deck_id int, user_id int)", "deck_bans may restrict decks"),
        ("ALTER TABLE cards ADD club_id int NOT NULL", "both (deck|club)s and (deck|club)s have"),
    ],
)
def test_each_kind_of_doubt_replaces_the_rule_with_a_todo(create_environment, change, doubt):
    (environment := create_environment()).execute("""
        CREATE TABLE users (id int PRIMARY KEY);
        CREATE TABLE decks (id int PRIMARY KEY);
        CREATE TABLE deck_members (deck_id int, user_id int);
        CREATE TABLE clubs (id int PRIMARY KEY);
        CREATE TABLE club_members (club_id int, user_id int);
        CREATE TABLE cards (
            id int PRIMARY KEY, deck_id int NOT NULL, user_id int, body text NOT NULL)
    """)
    assert Sightline.init(environment.url, environment.directory / "a.toml").without_rule == []
    environment.execute(change)
    draft = Draft(environment)
    assert draft.surfaces["card"]["access"] == {"any": []}
    assert re.search(doubt, draft.text.replace("\n# ", " "))


def test_init_drafts_the_likeliest_tables_and_lists_the_rest(create_environment):
    (environment := create_environment()).execute(
        ";".join(f"CREATE TABLE t{n} (id int PRIMARY KEY, body text)" for n in range(8))
        + """;
        CREATE TABLE links (id int PRIMARY KEY, t6_id int);
        INSERT INTO t7 SELECT n, md5(n::text) FROM generate_series(1, 100) n;
        ANALYZE t7"""
    )
    result = Sightline.init(environment.url, environment.directory / "draft.toml")
    assert result.surfaces == ["t7", "t6", "t0", "t1", "t2"]
    assert result.other_tables == ["public.t3", "public.t4", "public.t5"]
    assert result.path.read_text().endswith("drafts any of these: t3, t4, t5.\n")
    output = environment.run_cli("init", "T5", "public.t3", "--url", environment.url).stdout
    assert "all disabled: t5, t3." in output


def test_table_of_credentials_is_never_proposed(load_schema):
    environment = load_schema("bulletin_board")
    environment.execute("CREATE SCHEMA old; CREATE TABLE old.boards (id int)")
    assert not re.search("factor|oauth|integration", Draft(environment).text)
    for table, cause in {
        "user_second_factors": "it may store credentials",
        "oauth_grants": "it may store credentials",
        "integrations": "it may store credentials",
        "thread_users": "no column of free text",
        "boards": "several tables are called 'boards'",
        "replys": "there is no table 'replys'",
    }.items():
        with pytest.raises(SightlineError, match=cause):
            Sightline.init(environment.url, environment.directory / "named.toml", [table])
    assert not (environment.directory / "named.toml").exists()


def test_format_is_proposed_where_every_sampled_value_has_it(create_environment):
    (environment := create_environment()).execute(
        "CREATE TABLE notes (id int PRIMARY KEY, user_id int DEFAULT 1, prosemirror jsonb, "
        "lexical text, quill jsonb, html text, body text, options jsonb DEFAULT '{\"a\": 1}')"
    )
    formats = ["prosemirror", "lexical", "quill"]
    for key, body in enumerate(["<p>a</p>", "b", "c"]):
        documents = [build_rich_text(format, "Title", "kiwi ", body) for format in formats]
        environment.execute(
            "INSERT INTO notes VALUES (%s, 1, %s, %s, %s, '<p>a</p>', %s)", key, *documents, body
        )
    environment.execute("ALTER TABLE notes RENAME html TO page; ANALYZE notes")
    draft = Draft(environment).enable_and_sync()
    assert draft.surfaces["note"]["formats"] == {name: name for name in formats} | {"page": "html"}
    assert draft.search_as(1) == {"note 0", "note 1", "note 2"}


def test_surface_without_access_rule_cannot_be_enabled(create_environment):
    (environment := create_environment()).execute(
        "CREATE TABLE payslips (id int PRIMARY KEY, remark text)"
    )
    draft = Draft(environment)
    assert draft.enable_surfaces([]).check().ok
    with pytest.raises(SightlineError, match="an access rule is required"):
        draft.enable_surfaces(["payslip"])


def test_special_characters_in_identifiers_are_escaped(create_environment):
    fragments = [
        '"',
        "'",
        "'''",
        '"""',
        "\\",
        "\n",
        "\r",
        "\t",
        "\x7f",
        "\x1b[2J",
        "\u202e",
        "#",
        " ",
    ]
    fragments += [":actor", "$1", "$$", "%s", "{x}", "--", "/*", ";", ")", "é", "表", "😀", "X"]
    fragments += ["\nenabled = true\n", "\n[surface.x]"]
    rng, environment = random.Random(7), create_environment()

    def generate_identifier():
        text = "".join(rng.choices(fragments, k=3)) + str(rng.randrange(1000))
        return Identifier(text).as_string()

    environment.execute(
        "CREATE TABLE users (id int PRIMARY KEY); INSERT INTO users VALUES (1), (2)"
    )
    for _ in range(6):
        schema, key, parent_column, text = (generate_identifier() for _ in range(4))
        parent, child, keyless = (f"{schema}.{generate_identifier()}" for _ in range(3))
        environment.execute(
            f"CREATE SCHEMA {schema}; CREATE TABLE {keyless} ({text} text);"
            f"CREATE TABLE {parent} ({key} int PRIMARY KEY, owner_id int, deleted boolean);"
            f"CREATE TABLE {child} ({key} int PRIMARY KEY, "
            f"{parent_column} int REFERENCES {parent}, {text} text);"
            f"INSERT INTO {parent} VALUES (1, 1); INSERT INTO {child} VALUES (1, 1, 'kiwi')"
        )
    draft = Draft(environment)
    assert draft.text.replace("\n", "").isprintable()
    assert [surface["enabled"] for surface in draft.surfaces.values()] == [False] * 6
    assert (len(draft.enable_and_sync().search_as(1)), draft.search_as(2)) == (6, set())
    draft.execute_and_sync(f"UPDATE {parent} SET owner_id = 2")
    assert (len(draft.search_as(1)), len(draft.search_as(2))) == (5, 1)


def test_rule_inheritance_is_bounded_in_a_chain_of_thousands_of_tables(create_environment):
    environment = create_environment()
    environment.execute("CREATE TABLE t0 (id int PRIMARY KEY, user_id int)")
    for batch_start in range(1, 2000, 250):
        environment.execute(
            ";".join(
                f"CREATE TABLE t{n} (id int PRIMARY KEY, t{n - 1}_id int, body varchar(99))"
                for n in range(batch_start, batch_start + 250)
            )
        )
    draft = Draft(environment)
    assert sorted(set(draft.surfaces) - set(draft.result.without_rule)) == ["t1", "t2", "t3"]


def test_init_reads_no_row_and_skips_unreadable_tables(environment, create_role):
    _, url = create_role(
        "GRANT SELECT ON messages, members TO {role};"
        "CREATE TABLE notes (id int PRIMARY KEY, body text)"
    )
    lock_holder = environment.connect()
    lock_holder.execute("LOCK messages, members, channels, users")
    draft = Draft(environment, url)
    assert list(draft.surfaces) == ["message"]
    assert "public.notes has text, and is left out: this role may not read it" in draft.text


@pytest.mark.parametrize(
    "url_template", ["{url}", "{bare}?password={password}", "{words} password={password}"]
)
def test_command_omits_password_and_never_overwrites(environment, postgres, url_template):
    keywords = (
        f"host=127.0.0.1 port={postgres.port} user=postgres dbname={environment.url.split('/')[-1]}"
    )
    url_without_password = environment.url.replace(f":{postgres.password}", "")
    url = url_template.format(
        url=environment.url, bare=url_without_password, words=keywords, password=postgres.password
    )
    result = environment.run_cli("init", SIGHTLINE_DATABASE_URL=url)
    text = (environment.directory / "sightline.toml").read_text()
    assert "The password is not in the file" in result.stdout
    assert postgres.password not in text + result.stdout
    assert environment.run_cli("check", PGPASSWORD=postgres.password).returncode == 0
    with pytest.raises(SightlineError, match="exists"):
        Sightline.init(url, environment.directory / "sightline.toml")
    assert (environment.directory / "sightline.toml").read_text() == text


@pytest.mark.parametrize(
    ("url", "cause"),
    [(None, "Pass --url"), ("no url", "malformed"), ("host=/nowhere", "unavailable")],
)
def test_failure_creates_no_file(tmp_path, url, cause):
    with pytest.raises(SightlineError, match=cause):
        Sightline.init(url, tmp_path / "sightline.toml")
    assert list(tmp_path.iterdir()) == []


def test_ended_membership_grants_no_access(create_environment):
    end_columns = {
        "ends_at": "timestamptz",
        "ended_at": "timestamptz",
        "end_date": "date",
        "expired_at": "timestamptz",
        "expiry_date": "date",
        "expiration_date": "date",
        "valid_to": "timestamptz",
        "cancelled_at": "timestamptz",
        "terminated_on": "date",
    }
    environment = create_environment()
    environment.execute(f"""
        CREATE TABLE users (id int PRIMARY KEY);
        CREATE TABLE clinics (id int PRIMARY KEY, name text);
        CREATE TABLE clinic_members (
            clinic_id int REFERENCES clinics, user_id int REFERENCES users,
            {", ".join(f"{name} {type_name}" for name, type_name in end_columns.items())});
        INSERT INTO clinics VALUES (1, 'kiwi');
        INSERT INTO users SELECT generate_series(1, {len(end_columns) + 2});
        INSERT INTO clinic_members SELECT 1, id FROM users;
        UPDATE clinic_members SET ends_at = now() + '2 days' WHERE user_id = 2;
    """)
    column_by_user = dict(enumerate(end_columns, 3))
    for user, name in column_by_user.items():
        environment.execute(
            f"UPDATE clinic_members SET {name} = '2020-01-01' WHERE user_id = {user}"
        )
    draft = Draft(environment).enable_and_sync()
    assert draft.search_as(1) == draft.search_as(2) == {"clinic 1"}
    assert [name for user, name in column_by_user.items() if draft.search_as(user)] == []


def test_draft_excludes_a_deleted_copy_and_the_children_of_a_hidden_parent(create_environment):
    (environment := create_environment()).execute("""
        CREATE TYPE user_status AS ENUM ('pending', 'active', 'confirmed');
        CREATE TABLE users (id int PRIMARY KEY, status user_status);
        CREATE TABLE letters (
            id int PRIMARY KEY, body text, sender_id int, to_user_id int REFERENCES users,
            deleted_by_sender_at timestamptz, to_user_visible bool);
        CREATE TABLE diaries (id int PRIMARY KEY, user_id int, visible bool);
        CREATE TABLE diary_subscriptions (diary_id int, user_id int);
        CREATE TABLE diary_comments (
            id int PRIMARY KEY, diary_id int NOT NULL, user_id int, body text);
        INSERT INTO users VALUES (1, 'active'), (2, 'confirmed');
        INSERT INTO letters VALUES (1, 'kiwi', 1, 2, now(), true), (2, 'kiwi', 1, 2, NULL, false);
        INSERT INTO diaries VALUES (1, 2, true), (2, 2, false);
        INSERT INTO diary_comments VALUES (1, 1, 1, 'kiwi'), (2, 2, 1, 'kiwi');
    """)
    draft = Draft(environment)
    draft.uncomment_candidates("diary_comment", "user_id")
    draft.enable_and_sync()
    assert draft.search_as(1) == {"letter 2", "diary_comment 1"}
    assert draft.search_as(2) == {"letter 1"}
