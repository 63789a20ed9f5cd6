"""Data stored by release 0.1 still applies after `install` and `sync` on the current code.

fixtures/release_0_1/generate.py lists the rows. Each has the word "sample". Sightline's own tables
are read only before the upgrade, while they have the release's structure.
"""

import re
import shutil
import subprocess
import threading
from contextlib import closing, suppress

import pytest

from sightline import Citation
from sightline.demo.binaries import find_postgres_binaries
from sightline.demo.postgres import run_private_postgres
from sightline.errors import IndexUnavailable, NotFound, SyncFailed
from sightline.extraction.extractor import Extractor
from tests.support.chat import ANA, BEN
from tests.support.documents import build_xlsx
from tests.support.environment import TestEnvironment, run_pending_jobs
from tests.support.model_api import serve_model_api
from tests.support.model_stub import ModelStub
from tests.support.polling import wait_until
from tests.support.processes import require_program
from tests.support.release_fixture import (
    APPLICATION_ROLE,
    FIXTURE_DIRECTORY,
    adopt_indexes,
    load_dump,
    read_config,
)
from tests.support.replication import copy_postgres
from tests.support.search import search_all_ids

pytestmark = pytest.mark.unmigrated

VISIBLE_KEYS = {
    "channel": {1, 3},
    "thread": {1, 2, 5},
    "message": {1, 2, 12, 13, 15, 16, 17},
    "note": {1, 3, 4},
    "lesson": {1, 2, 3, 4},
}
ERASED_KEYS = {
    "channel": {2},
    "thread": {3, 4},
    "message": {3, 4, 5, 6, 7, 8, 9, 10},
    "note": {2},
    "lesson": {5},
}
LEDGER_COLUMNS = ["surface", "key", "reason", "actor", "correlation_id", "requested_at", "due_at"]


@pytest.fixture
def model_stub():
    stub = ModelStub()
    with serve_model_api(stub.application) as stub.url:
        yield stub


@pytest.fixture
def extracted_kinds(monkeypatch):
    """Record the `kind` of each extraction."""
    kinds, extract = [], Extractor.extract

    def record_extraction(self, content, kind, *args, **kwargs):
        kinds.append(kind)
        return extract(self, content, kind, *args, **kwargs)

    monkeypatch.setattr(Extractor, "extract", record_extraction)
    return kinds


@pytest.fixture(params=["restored_elsewhere", "in_place"])
def release_environment(request, create_environment, model_stub, extracted_kinds):
    """The release's database before the upgrade. Only "in_place" has its index directory."""
    environment = create_environment()
    load_dump(environment, model_stub.url)
    if request.param == "in_place":
        adopt_indexes(environment)
    return environment


@pytest.fixture
def run_upgrade(release_environment, model_stub):
    def install_and_sync(config=None):
        app = release_environment.configure_app(config or read_config(model_stub.url))
        app.install()
        app.sync()
        return app

    return install_and_sync


def search_keys(app, surface, query="sample", actor=ANA, **options):
    return set(map(int, search_all_ids(app, query, actor, types=[surface], **options)))


def get_visible_keys(app):
    return {surface: search_keys(app, surface) for surface in VISIBLE_KEYS}


def execute_as_application(environment, statement):
    environment.execute(f"SET ROLE {APPLICATION_ROLE}; {statement}")


def create_application_tables(environment):
    """Create the dump's tables without Sightline's schema and triggers."""
    load_dump(environment, "http://unused.invalid")
    environment.execute("DROP SCHEMA sightline CASCADE")


def list_index_directories(environment):
    """Return the directories of the embedded text and vector indexes."""
    names = ("meta.json", "manifest.json")
    return [path.parent for name in names for path in environment.index_directory.rglob(name)]


def dump_schema(environment, *options):
    """Return the schema dump, without its random \\restrict key or random index names."""
    command = [find_postgres_binaries() / "pg_dump", "--schema-only", *options, environment.url]
    dump = subprocess.check_output(command, text=True)
    dump = re.sub(r"(?<=sightline_note_)[0-9a-f]+", "INDEX", dump)
    # Postgres 18 names NOT NULL constraints, and a dump of an earlier version has no such names.
    dump = re.sub(r"CONSTRAINT \w+ NOT NULL", "NOT NULL", dump)
    return [line for line in dump.splitlines() if not re.match(r"\\(un)?restrict ", line)]


def test_erased_documents_stay_hidden(release_environment, run_upgrade):
    app = run_upgrade()
    assert get_visible_keys(app) == VISIBLE_KEYS
    for surface, keys in ERASED_KEYS.items():
        for key in keys:
            with pytest.raises(NotFound):
                app.open(surface, key, actor=ANA)
    status = app.status()
    assert status.alerts == []
    assert {surface.surface: surface.documents for surface in status.surfaces} == {
        surface: len(keys) for surface, keys in VISIBLE_KEYS.items()
    }

    release_environment.execute("UPDATE messages SET body = body || ' edited'")
    release_environment.execute("UPDATE notes SET body = body || ' edited'")
    app.sync()
    assert get_visible_keys(app) == VISIBLE_KEYS
    app.rebuild()
    assert get_visible_keys(app) == VISIBLE_KEYS


def test_each_restore_removes_only_its_own_erasure(run_upgrade):
    app = run_upgrade()
    expected = {surface: set(keys) for surface, keys in VISIBLE_KEYS.items()}
    for surface, key, restored_keys in [
        ("channel", 2, {"channel": {2}, "thread": {3}, "message": {6}}),
        ("message", 7, {"message": {7}}),  # was also erased on its own
        ("thread", 4, {"thread": {4}, "message": {8}}),  # has no ledger entry
        ("message", 9, {"message": {9}}),  # has no ledger entry
        ("message", 4, {"message": {4}}),  # one of two documents of an erase_where
        ("note", 2, {"note": {2}}),
    ]:
        app.restore(surface, key)
        run_pending_jobs(app)
        for restored_surface, keys in restored_keys.items():
            expected[restored_surface] |= keys
        assert get_visible_keys(app) == expected, f"after restore({surface!r}, {key})"


def test_erasure_of_removed_surface_applies_when_it_is_enabled_again(run_upgrade, model_stub):
    run_upgrade()
    app = run_upgrade(read_config(model_stub.url).replace("enabled = false", "enabled = true"))
    assert search_keys(app, "draft") == {1}
    app.restore("draft", 2)
    app.sync()
    assert search_keys(app, "draft") == {1, 2}


def test_ledger_entries_are_preserved_and_open_ones_completed(release_environment, run_upgrade):
    rows = release_environment.execute(
        f"SELECT completed_at, {', '.join(LEDGER_COLUMNS)} FROM sightline.erasure"
    )
    assert {row[0] is None for row in rows} == {True, False}
    app = run_upgrade()
    completion_times = {
        tuple(getattr(entry, column) for column in LEDGER_COLUMNS): entry.completed_at
        for entry in app.erasures()
    }
    for completed_at, *fields in rows:
        assert completion_times[tuple(fields)] is not None
        assert completed_at in (None, completion_times[tuple(fields)])
    assert app.erasures(only_open=True) == []


def test_synonyms_apply_and_roll_back(run_upgrade):
    app = run_upgrade()

    def search_synonyms():
        terms = ["quiz", "assessment", "agenda", "calendar"]
        return {term: keys for term in terms if (keys := search_keys(app, "message", term))}

    assert (app.synonyms().version, app.synonyms(tenant=7).version) == (2, 2)
    assert search_synonyms() == {"assessment": {1, 2}, "calendar": {1}}
    assert app.rollback_synonyms().version == 3
    assert search_synonyms() == {"quiz": {1, 2}, "calendar": {1}}
    assert app.rollback_synonyms(tenant=7).version == 3
    assert search_synonyms() == {"quiz": {1, 2}, "agenda": {1}}


def test_pending_jobs_and_outbox_rows_are_applied(run_upgrade):
    app = run_upgrade()
    deleted_keys = [
        e.key for e in app.erasures() if (e.surface, e.reason) == ("message", "deleted")
    ]
    assert deleted_keys.count("14") == 1
    assert search_keys(app, "message", '"dispatched"') == {12}
    assert search_keys(app, "message", "moves") == {15}
    assert search_keys(app, "message", actor=BEN) == set()
    assert search_keys(app, "message", '"undispatched"') == {13, 17}
    assert search_keys(app, "note", "undispatched") == {3, 4}
    assert search_keys(app, "lesson", filters={"courseIds": [2]}) == {4}
    assert [surface.pending for surface in app.status().surfaces] == [0] * len(VISIBLE_KEYS)


def test_application_role_writes_before_and_after_upgrade(release_environment, run_upgrade):
    def write_rows(key):
        execute_as_application(
            release_environment,
            f"""
            INSERT INTO messages SELECT {key} + n, 1, 1, 'draft' FROM generate_series(0, 2) n;
            INSERT INTO notes SELECT {key} + n, 'draft' FROM generate_series(0, 2) n;
            UPDATE messages SET body = 'published' WHERE id >= {key};
            UPDATE notes SET body = 'published' WHERE id >= {key};
            DELETE FROM messages WHERE id = {key} + 1;
            DELETE FROM notes WHERE id = {key} + 1;
            SELECT sightline.erase('message', '{key + 2}', 'moderated');
            SELECT sightline.erase('note', '{key + 2}', 'moderated');
            """,
        )

    write_rows(100)
    app = run_upgrade()
    write_rows(200)
    assert search_keys(app, "note", "published") == {100, 200}  # sync_on_write needs no sync
    app.sync()
    assert search_keys(app, "message", "published") == {100, 200}

    execute_as_application(
        release_environment,
        """
        SELECT sightline.restore('message', '102'), sightline.refusal('lesson', '1');
        SELECT sightline.erase_where('lesson', 'courseIds', '2', 'moderated');
        """,
    )
    app.sync()
    assert search_keys(app, "message", "published") == {100, 102, 200}
    assert search_keys(app, "lesson") == {1, 2, 3}


def test_files_are_read_again_but_nothing_is_transcribed_or_embedded_again(
    release_environment, run_upgrade, model_stub, extracted_kinds
):
    def get_call_counts():
        return len(extracted_kinds), model_stub.transcription_count, len(model_stub.embedded_texts)

    app = run_upgrade()
    assert (extracted_kinds, get_call_counts()) == (["file", "file"], (2, 0, 0))
    extracted_kinds.clear()
    app.rebuild("lesson")
    assert get_call_counts() == (0, 0, 0)

    for key, lexical_query, semantic_query, citation in [
        ("1", "tomatoes", "gardening", Citation(heading="Watering")),
        ("2", "guitar", "music", Citation(page=2)),
        ("3", "invoice", "billing", Citation(heading="Payment")),
        ("4", "volcano", "geology", Citation(start_seconds=0.25, end_seconds=0.75)),
    ]:
        for query, ratio in [(lexical_query, 0), (semantic_query, 1)]:
            page = app.search(query, actor=ANA, types=["lesson"], semantic_ratio=ratio)
            assert page.degraded == []
            assert (page.results[0].id, page.results[0].citation) == (key, citation)

    # A new recording increments each counter, which shows that the zeros above are meaningful.
    require_program("ffmpeg")
    model_stub.embedded_texts.clear()
    release_environment.execute(
        "INSERT INTO lessons SELECT 6, 1, 'Copy', format, content FROM lessons WHERE id = 4"
    )
    app.sync()
    assert get_call_counts() == (1, 1, 1)


@pytest.mark.parametrize("release_environment", ["in_place"], indirect=True)
def test_refused_file_is_read_and_stored_text_outlives_its_file(
    release_environment, run_upgrade, model_stub, monkeypatch
):
    def overwrite_file(key, content):
        """Keep the revision and the size, so that the stored derivation still applies."""
        [(size,)] = release_environment.execute(
            "SELECT length(content) FROM lessons WHERE id = %s", key
        )
        assert len(content) <= size
        release_environment.execute(
            "UPDATE lessons SET content = %s WHERE id = %s", content.ljust(size, b"\0"), key
        )

    def has_stored_text():
        with suppress(IndexUnavailable):  # until the worker has replaced the release's index
            return search_keys(app, "lesson", "guitar", semantic_ratio=0) == {2}
        return False

    overwrite_file(2, b"damaged")
    overwrite_file(3, build_xlsx(Sales=[["Gamma"]]))
    release_environment.execute(
        "UPDATE sightline.derivation SET data = NULL, refusal = 'Not a plain Word document.' "
        "WHERE key = '3' AND recipe LIKE 'text %%'"
    )
    app = release_environment.configure_app(read_config(model_stub.url))
    app.install()
    is_released, extract = threading.Event(), Extractor.extract
    monkeypatch.setattr(Extractor, "extract", lambda *args: is_released.wait(60) and extract(*args))
    with app.worker():
        try:
            wait_until(has_stored_text)
        finally:
            is_released.set()
    app.sync()
    assert search_keys(app, "lesson", "guitar", semantic_ratio=0) == {2}
    assert "not in a supported format" in app.refusal("lesson", 2)
    assert search_keys(app, "lesson", "gamma", semantic_ratio=0) == {3}
    assert app.refusal("lesson", 3) is None


@pytest.mark.parametrize("release_environment", ["in_place"], indirect=True)
def test_upgrade_rebuilds_each_text_index_and_adds_a_version_only_for_files(
    release_environment, run_upgrade
):
    fts_tables_sql = r"SELECT oid FROM pg_class WHERE relname LIKE 'sightline\_note\_%\_fts'"
    fts_table_oids = release_environment.execute(fts_tables_sql)
    directory_count = len(list_index_directories(release_environment))
    app = run_upgrade()
    # The lessons have files, so they get a new text index and a new vector index.
    assert len(list_index_directories(release_environment)) == directory_count + 2
    new_fts_table_oids = release_environment.execute(fts_tables_sql)
    assert len(new_fts_table_oids) == len(fts_table_oids) > 0
    assert set(new_fts_table_oids).isdisjoint(fts_table_oids)
    versions = {s.surface: (s.version, s.building_version) for s in app.status().surfaces}
    assert versions == dict.fromkeys(VISIBLE_KEYS, (1, None)) | {"lesson": (2, None)}
    assert {(r.missing, r.stale, r.orphaned) for r in app.reconcile(full=True)} == {(0, 0, 0)}
    assert app.install().changes == []


def test_upgraded_schema_equals_fresh_install(
    release_environment, run_upgrade, create_environment, model_stub, tmp_path
):
    run_upgrade()
    fresh_environment = create_environment()
    fresh_environment.directory = tmp_path / "fresh"
    fresh_environment.directory.mkdir()
    create_application_tables(fresh_environment)
    app = fresh_environment.configure_app(read_config(model_stub.url))
    app.install(grant=APPLICATION_ROLE)
    app.sync()
    # An upgrade keeps the empty functions that earlier dumps call, and may renumber a watch.
    generated = "SELECT oid::regproc::text FROM pg_proc WHERE proname ~ '^(capture|watch)_[0-9]'"
    for environment in (release_environment, fresh_environment):
        environment.execute(
            f"DROP FUNCTION {', '.join(name for (name,) in environment.execute(generated))}"
        )
    expected = dump_schema(fresh_environment, "--schema=sightline")
    assert dump_schema(release_environment, "--schema=sightline") == expected


def test_upgrade_keeps_the_strictest_reason(release_environment, run_upgrade):
    for reason in ("gdpr", "moderated"):
        release_environment.execute("SELECT sightline.erase('message', '1', %s)", reason)
    app = run_upgrade()
    assert [app.restore("message", 1, reason=reason) for reason in ("moderated", "gdpr")] == [0, 1]


def test_upgrade_of_a_base_backup_preserves_the_original_indexes(model_stub, tmp_path):
    config = read_config(model_stub.url)
    with (
        run_private_postgres(fsync="off") as server,
        closing(TestEnvironment(server.get_url(), tmp_path)) as environment,
    ):
        load_dump(environment, model_stub.url)
        adopt_indexes(environment)
        original_directories = set(list_index_directories(environment))
        with (
            copy_postgres(server, standby=False) as clone,
            closing(TestEnvironment(clone.get_url(), tmp_path)) as staging,
        ):
            staging.execute("UPDATE messages SET body = 'anonymized'")
            app = staging.configure_app(config)
            app.install()
            with pytest.raises(IndexUnavailable, match="sightline fork"):
                app.sync()
            app.fork()
        assert original_directories <= set(list_index_directories(environment))
        app = environment.configure_app(config)
        app.install()
        app.sync()
        assert get_visible_keys(app) == VISIBLE_KEYS


def test_indexes_from_before_a_restored_dump_block_a_scrub(create_environment, model_stub):
    environment = create_environment()
    load_dump(environment, model_stub.url)
    shutil.copytree(FIXTURE_DIRECTORY / "index", environment.index_directory)
    old_directories = set(list_index_directories(environment))
    app = environment.configure_app(read_config(model_stub.url))
    app.install()
    with pytest.raises(SyncFailed, match="--delete-original-indexes"):
        app.scrub()
    app.promote(delete_original_indexes=True)
    assert old_directories.isdisjoint(list_index_directories(environment))
    assert app.status().erasures.unscrubbed == 0


def test_uninstall_leaves_only_application_objects(
    release_environment, run_upgrade, create_environment
):
    run_upgrade().uninstall()
    expected_environment = create_environment()
    create_application_tables(expected_environment)
    assert dump_schema(release_environment) == dump_schema(expected_environment)
    assert not release_environment.index_directory.exists()
    execute_as_application(release_environment, "DELETE FROM messages; UPDATE notes SET body = ''")
