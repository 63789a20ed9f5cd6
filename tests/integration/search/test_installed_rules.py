"""A running process obeys the installed access rule, and only the installed schema's tables."""

from dataclasses import replace

import pytest

from sightline import Access, Auth
from sightline.errors import BadConfig, IndexUnavailable, NotFound
from tests.support.chat import ANA, MESSAGE, declare_message, declare_message_access, declare_table
from tests.support.search import search_ids

STRICT = declare_message_access(allow="doc.author_id <> 2")
SOURCE = "SELECT id, body FROM notes"


@pytest.mark.parametrize(
    "declaration",
    [
        STRICT,
        declare_message(access=Access(owner="author_id")),
        declare_message(source=MESSAGE.source + " WHERE m.author_id <> 2"),
    ],
)
def test_running_process_obeys_a_stricter_rule_after_install(environment, declaration):
    allowed, forbidden = (
        environment.insert_messages("hello"),
        environment.insert_messages("hello", author=2),
    )
    running, opener = environment.create_synced_app(), environment.create_app()
    assert search_ids(running, "hello") == allowed | forbidden
    assert opener.open("message", 2, actor=ANA).id == "2"
    assert environment.create_app(declaration).install().changes
    assert search_ids(running, "hello") == allowed
    with pytest.raises(NotFound):
        opener.open("message", 2, actor=ANA)
    assert "installed access rule" in str(running.explain("message", 2, "hello", actor=ANA))


def test_running_process_obeys_an_installed_auth_active(environment):
    environment.insert_messages("hello")
    running = environment.create_synced_app()
    environment.create_app(auth=Auth(active=":actor::int <> 1")).install()
    assert search_ids(running, "hello") == set()


def test_anonymous_user_is_denied_once_the_installed_rule_is_private(environment):
    inserted = environment.insert_messages("hello")
    running = environment.create_synced_app(
        declare_table("messages", access=Access(signed_in=True, anonymous=True))
    )
    assert search_ids(running, "hello", actor=None) == inserted
    environment.create_app(declare_table("messages")).install()
    assert (search_ids(running, "hello", actor=None), search_ids(running, "hello")) == (
        set(),
        inserted,
    )


def test_only_install_restores_an_earlier_rule(environment):
    allowed, forbidden = (
        environment.insert_messages("hello"),
        environment.insert_messages("hello", author=2),
    )
    old = environment.create_synced_app()
    environment.create_app(STRICT).sync()
    old.sync()
    assert search_ids(old, "hello") == allowed
    old.install()
    assert search_ids(old, "hello") == allowed | forbidden
    assert search_ids(environment.create_app(STRICT), "hello") == allowed


def test_removed_surface_cannot_be_opened(environment):
    environment.insert_messages("hello")
    running = environment.create_synced_app()
    assert running.open("message", 1, actor=ANA).id == "1"
    environment.create_app(declare_message(enabled=False)).install()
    with pytest.raises(IndexUnavailable):
        running.open("message", 1, actor=ANA)


@pytest.fixture
def tenants(environment):
    """Return a factory of apps whose search_path is one tenant's schema."""
    for tenant in ("acme", "globex"):
        environment.execute(
            f"CREATE SCHEMA {tenant}; CREATE TABLE {tenant}.notes (id int PRIMARY KEY, body text);"
            f"INSERT INTO {tenant}.notes VALUES (1, 'hello {tenant}')"
        )
    return lambda tenant, surface: environment.create_app(
        surface, url=f"{environment.url}?options=-csearch_path%3D{tenant}"
    )


@pytest.mark.parametrize(
    "surface",
    [
        declare_table("notes"),
        declare_table(
            "notes", table=None, source=SOURCE, key="id", watch=[{"table": "notes", "column": "id"}]
        ),
    ],
)
def test_another_search_path_is_refused(tenants, surface):
    acme, globex = tenants("acme", surface), tenants("globex", surface)
    acme.install()
    acme.sync()
    for operation in (
        lambda: globex.search("hello", actor=ANA),
        lambda: globex.open("notes", 1, actor=ANA),
        lambda: globex.erase("notes", 1, reason="gdpr"),
        globex.install,
        globex.sync,
        globex.scrub,
        globex.uninstall,
    ):
        with pytest.raises(BadConfig, match=r"acme\.notes.*globex\.notes"):
            operation()
    assert search_ids(acme, "acme") == {"1"}


def test_search_path_without_the_table_is_refused(tenants):
    tenants("acme", declare_table("notes")).install()
    with pytest.raises(BadConfig, match=r"acme\.notes.*finds no notes"):
        tenants("public", declare_table("notes")).search("hello", actor=ANA)


def test_qualified_names_work_under_any_search_path(tenants):
    surface = replace(declare_table("notes"), table="acme.notes")
    tenants("acme", surface).install()
    globex = tenants("globex", surface)
    globex.sync()
    assert search_ids(globex, "acme") == {"1"}


def test_table_that_moved_to_another_schema_is_installed_again(environment, tenants):
    tenants("acme", declare_table("notes")).install()
    environment.execute("ALTER TABLE acme.notes SET SCHEMA public")
    assert search_ids(environment.create_synced_app(declare_table("notes")), "acme") == {"1"}
