"""The grants in docs/how-to/production.md are sufficient, and each is necessary."""

import re

import pytest

from sightline import SightlineError
from tests.support.chat import ANA, declare_message, declare_table
from tests.support.paths import REPOSITORY_ROOT
from tests.support.search import search_ids

pytestmark = pytest.mark.unmigrated

PRODUCTION_DOC = (REPOSITORY_ROOT / "docs/how-to/production.md").read_text()
SQL_BEFORE_INSTALL, SQL_AFTER_INSTALL = re.findall(r"```sql\n(.*?)```", PRODUCTION_DOC, re.DOTALL)


@pytest.fixture
def create_role_app(environment, create_role):
    """A function that returns an app for a documented role, and has `execute_sql`."""
    database = environment.url.rsplit("/")[-1]
    roles = {name: create_role("") for name in ("app_owner", "search_worker", "search_reader")}
    actual_names = {name: actual for name, (actual, _) in roles.items()} | {"app": database}

    def execute_sql(sql):
        environment.execute(re.sub(r"\w+", lambda match: actual_names.get(match[0], match[0]), sql))

    def create_role_app(name, *declarations):
        return environment.create_app(*declarations, url=roles[name][1])

    execute_sql("REVOKE TEMPORARY ON DATABASE app FROM PUBLIC")
    for name in ("messages", "channels", "members", "users", "blocks"):
        execute_sql(f"ALTER TABLE {name} OWNER TO app_owner")
    execute_sql(SQL_BEFORE_INSTALL)
    create_role_app("app_owner").install()
    execute_sql(SQL_AFTER_INSTALL)
    create_role_app.execute_sql, create_role_app.actual_names = execute_sql, actual_names
    return create_role_app


def test_each_role_has_only_its_documented_privileges(environment, create_role_app):
    owner, worker, reader = map(create_role_app, ("app_owner", "search_worker", "search_reader"))
    first_id, second_id = sorted(environment.insert_messages("mount", count=2))
    worker.sync()
    worker.publish_synonyms([["mount", "attach"]])
    worker.rebuild()
    worker.rollback("message")
    worker.reconcile(full=True)
    assert search_ids(reader, "attach") == {first_id, second_id}
    assert reader.open("message", first_id, actor=ANA).full_text == "mount"
    assert reader.explain("message", first_id, "mount", actor=ANA).found
    for forbidden_call in (
        reader.sync,
        lambda: reader.publish_synonyms([]),
        lambda: worker.erase("message", first_id, reason="gdpr"),
        worker.uninstall,
    ):
        with pytest.raises(SightlineError, match=r"permission denied|must be owner"):
            forbidden_call()
    owner.install(grant=create_role_app.actual_names["search_worker"])
    worker.erase("message", first_id, reason="gdpr")
    worker.finish_erasures()
    assert search_ids(reader, "mount") == {second_id}
    assert worker.status().alerts == []
    assert (
        "CREATE OR REPLACE TRIGGER"
        in create_role_app("app_owner", declare_table("messages")).install_sql().sql
    )
    owner.uninstall()


def test_each_grant_is_necessary(environment, create_role_app):
    for grant in SQL_AFTER_INSTALL.splitlines():
        create_role_app.execute_sql(grant.replace("GRANT", "REVOKE").replace(" TO ", " FROM "))
        environment.insert_messages("mount")
        with pytest.raises(SightlineError, match="permission denied"):
            create_role_app("search_worker").sync()
        create_role_app.execute_sql(grant)


def test_new_partition_alerts_until_the_owner_installs(environment, create_role_app):
    create_role_app.execute_sql(
        "CREATE TABLE notes (id int PRIMARY KEY, body text) PARTITION BY RANGE (id);"
        "ALTER TABLE notes OWNER TO app_owner; GRANT SELECT ON notes TO search_worker"
    )
    owner, worker = (
        create_role_app(name, declare_table("notes")) for name in ("app_owner", "search_worker")
    )
    owner.install()
    worker.sync()
    create_role_app.execute_sql(
        "CREATE TABLE rest PARTITION OF notes DEFAULT; ALTER TABLE rest OWNER TO app_owner"
    )
    assert worker.status().alerts
    owner.install()
    assert worker.sync().alerts == []


def test_reader_with_insert_grant_enqueues_lazy_embeddings(environment, create_role_app):
    environment.insert_messages("mount the disk")
    declaration = declare_message(index_type="both", freshness="async_lazy")
    worker, reader = (
        create_role_app(name, declaration) for name in ("search_worker", "search_reader")
    )
    worker.sync()
    create_role_app.execute_sql("GRANT INSERT ON sightline.job TO search_reader")
    assert search_ids(reader, "attach a drive") == set()
    worker.sync()
    assert search_ids(reader, "attach a drive") == {"1"}
