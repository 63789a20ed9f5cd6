"""Parsing, storing and managing synonym dictionaries."""

import json
import socket
import time
from concurrent.futures import ThreadPoolExecutor

import httpx
import jwt
import pytest
from jsonschema import Draft202012Validator

from sightline.errors import BadDictionary, BadRequest, Conflict, QueryFailed
from sightline.synonyms.model import build_json_schema
from sightline.synonyms.parser import MAX_DICTIONARY_BYTES
from sightline.synonyms.store import MAX_RETAINED_VERSIONS
from tests.support.chat import ANA
from tests.support.dictionaries import PTO, QUIZ, ROI, VALID_FILES, generate_words
from tests.support.environment import SECRET
from tests.support.polling import wait_until

ROUTE = "/api/v1/admin/synonyms"


def fetch_stored_phrases(environment, tenant=""):
    query = "SELECT phrase, alternatives FROM sightline.synonym WHERE tenant = %s"
    return dict(environment.execute(query, tenant))


def build_auth_headers(permissions):
    claims = {"sub": ANA, "exp": time.time() + 600, "sightline": permissions}
    return {"Authorization": f"Bearer {jwt.encode(claims, jwt.Key.load(SECRET, 'HS256'))}"}


@pytest.fixture
def app(environment):
    app = environment.configure_app()
    app.install()
    return app


@pytest.fixture
def http(environment, app):
    """An HTTP client whose default token has the admin permission."""
    address = (
        environment.start_process("serve", "--port", "0", "--no-worker")
        .stdout.readline()
        .split()[-1]
    )
    with httpx.Client(
        base_url=address, headers=build_auth_headers(["admin"]), timeout=60
    ) as client:
        yield client


def test_entries_are_normalized_and_merged_but_not_transitive(environment, app):
    app.publish_synonyms(
        [
            [" Café ", "Coffee  Shop", "CAFE"],
            ["cafe", "bistro", "coffee shop"],
            ["bistro", 'the "diner", \\'],
            {"from": "ROI", "to": "return on investment"},
            ["same", "SAME"],
        ]
    )
    assert fetch_stored_phrases(environment) == {
        "cafe": ["Coffee  Shop", "bistro"],
        "coffee shop": ["Café", "bistro"],
        "bistro": ["cafe", "coffee shop", 'the "diner", \\'],
        "the diner": ["bistro"],
        "roi": ["return on investment"],
    }


def test_identical_content_is_a_no_op(app):
    assert app.synonyms() == (None, 0, None, [], None)
    assert app.publish_synonyms([QUIZ, ROI]) == (None, 1, 2, True)
    first = app.synonyms()
    equivalent_json = '[["quiz ", "test"], {"to": "return on investment", "from": "roi"}]'
    assert app.publish_synonyms(equivalent_json) == (None, 1, 2, False)
    assert app.synonyms() == first


def test_maximum_size_and_empty_dictionaries_are_published(environment, app):
    app.publish_synonyms([[f"a{n}", f"b{n}"] for n in range(10_000)])
    assert len(fetch_stored_phrases(environment)) == 20_000
    assert app.publish_synonyms([]) == (None, 2, 0, True)
    assert fetch_stored_phrases(environment) == {}


def test_repeated_rollbacks_restore_earlier_content_under_new_versions(environment, app):
    with pytest.raises(BadRequest, match="no earlier version"):
        app.rollback_synonyms()
    for entries in ([], [QUIZ], [PTO]):
        app.publish_synonyms(entries)
    assert app.rollback_synonyms().version == 4
    assert fetch_stored_phrases(environment) == {"quiz": ["test"], "test": ["quiz"]}
    app.publish_synonyms([ROI])
    assert (app.rollback_synonyms().version, app.synonyms().entries) == (6, [QUIZ])
    assert (app.rollback_synonyms().version, fetch_stored_phrases(environment)) == (7, {})
    with pytest.raises(BadRequest, match="no earlier version"):
        app.rollback_synonyms()
    assert app.synonyms().version == 7


def test_rollback_of_the_first_content_restores_the_empty_dictionary(environment, app):
    app.publish_synonyms([QUIZ])
    assert (app.rollback_synonyms(), fetch_stored_phrases(environment)) == ((None, 2, 0, True), {})
    with pytest.raises(BadRequest, match="no earlier version"):
        app.rollback_synonyms()


def test_change_with_an_outdated_expected_version_is_a_conflict(app):
    app.publish_synonyms([QUIZ], expected_version=0)
    with pytest.raises(Conflict, match="at version 1, not 0"):
        app.publish_synonyms([PTO], expected_version=0)
    with pytest.raises(Conflict, match="at version 1, not 2"):
        app.rollback_synonyms(expected_version=2)
    assert (app.synonyms().entries, app.synonyms().failure) == ([QUIZ], None)


def test_history_is_bounded(app):
    for word in generate_words(MAX_RETAINED_VERSIONS + 5):
        app.publish_synonyms([["a", word]])
    for _ in range(MAX_RETAINED_VERSIONS - 1):
        app.rollback_synonyms()
    assert app.synonyms().entries == [["a", "w5"]]
    with pytest.raises(BadRequest, match="no earlier version"):
        app.rollback_synonyms()


def test_each_tenant_has_its_own_versions(environment, app):
    app.publish_synonyms([QUIZ])
    assert app.publish_synonyms([ROI], tenant=7) == ("7", 1, 1, True)
    app.publish_synonyms([PTO], tenant="7")
    app.rollback_synonyms(tenant=7)
    assert (
        set(fetch_stored_phrases(environment)),
        set(fetch_stored_phrases(environment, "7")),
    ) == ({"quiz", "test"}, {"roi"})
    assert [app.synonyms(tenant=tenant).version for tenant in (None, 7, 8)] == [1, 3, 0]


def test_invalid_tenant_id_does_not_select_the_platform_dictionary(app):
    for tenant in ("", "a\0", "x" * 201):
        with pytest.raises(BadRequest, match="a tenant's id"):
            app.publish_synonyms([QUIZ], tenant=tenant)
    assert (app.synonyms().version, app.status().alerts) == (0, [])


def test_tenant_publish_failure_is_a_warning_until_the_next_publish_or_rollback(app):
    app.publish_synonyms([QUIZ], tenant=7)
    app.publish_synonyms([PTO], tenant=7)
    for clear_failure in (
        lambda: app.publish_synonyms([PTO], tenant=7),
        lambda: app.rollback_synonyms(tenant=7),
    ):
        with pytest.raises(BadDictionary):
            app.publish_synonyms([ROI, ["alone"]], tenant=7)
        app.publish_synonyms([ROI])
        status, dictionary = app.status(), app.synonyms(tenant=7)
        [warning] = status.warnings
        assert "tenant '7' stays at version 2: entry 2, ['alone']" in warning
        assert status.alerts == []
        assert dictionary.entries == [PTO] and "entry 2, ['alone']" in dictionary.failure
        assert app.synonyms().failure is app.synonyms(tenant=8).failure is None
        clear_failure()
        assert (app.status().warnings, app.synonyms(tenant=7).failure) == ([], None)


def test_tenant_failures_do_not_hide_the_platform_alert(app):
    for tenant in (*range(101), None):
        with pytest.raises(BadDictionary):
            app.publish_synonyms([["alone"]], tenant=tenant)
    [alert] = app.status().alerts
    assert "platform's dictionary stays at version 0" in alert


def test_tenant_reads_its_publish_failure_over_http(http):
    route, headers = f"{ROUTE}?tenant=7", build_auth_headers(["synonyms:7"])
    assert http.put(route, json=[["alone"]], headers=headers).status_code == 422
    exported = http.get(route, headers=headers)
    assert "at least two terms" in exported.json()["failure"]
    status = http.get("/api/v1/admin/status").json()
    assert (status["alerts"], len(status["warnings"])) == ([], 1)
    assert http.put(route, content=exported.content, headers=headers).status_code == 200
    assert "failure" not in http.get(route, headers=headers).json()


def test_database_error_preserves_the_previous_version_and_alerts(environment, app):
    app.publish_synonyms([QUIZ])
    environment.execute("ALTER TABLE sightline.synonym ADD CHECK (phrase <> 'roi')")
    with pytest.raises(QueryFailed):
        app.publish_synonyms([PTO, ROI])
    assert (app.synonyms().version, set(fetch_stored_phrases(environment))) == (1, {"quiz", "test"})
    with pytest.raises(Conflict):
        app.rollback_synonyms(expected_version=2)
    [alert] = app.status().alerts
    assert "platform's dictionary stays at version 1: a query failed" in alert


def test_tenant_failure_names_no_table_or_path(environment, app):
    environment.execute("ALTER TABLE sightline.synonym ADD CHECK (phrase <> 'roi')")
    with pytest.raises(QueryFailed):
        app.publish_synonyms([ROI], tenant=7)
    assert app.synonyms(tenant=7).failure == "the server failed with the error query_failed."
    with pytest.raises(BadDictionary):
        app.publish_synonyms(environment.directory / "missing.json", tenant=7)
    assert app.synonyms(tenant=7).failure == "cannot read the file: No such file or directory."


def test_concurrent_publishes_are_serialized(environment, app):
    def publish(word):
        return app.publish_synonyms([{"from": w, "to": word} for w in generate_words(200)]).version

    with ThreadPoolExecutor(6) as executor:
        by_version = dict(zip(executor.map(publish, "abcdef"), "abcdef", strict=True))
    assert sorted(by_version) == [1, 2, 3, 4, 5, 6]
    assert fetch_stored_phrases(environment) == {w: [by_version[6]] for w in generate_words(200)}


def test_cli_publish_show_rollback_and_schema(environment, app):
    def run_synonyms_command(*arguments):
        return environment.run_cli("synonyms", *arguments, "--tenant", "7")

    file = environment.directory / "synonyms.json"
    entries = [["café", "a\x1b[2J\x9b\u202eb"], ROI]
    file.write_text(json.dumps(entries))
    summary = "the dictionary of tenant '7' is at version 1, with 2 entries.\n"
    assert run_synonyms_command("publish", file).stdout == f"Published: {summary}"
    plain, detailed = (
        run_synonyms_command("show").stdout,
        run_synonyms_command("show", "--json").stdout,
    )
    assert (json.loads(plain), json.loads(detailed)) == (entries, app.synonyms(tenant=7).to_json())
    for exported in (plain, detailed):
        assert "café" in exported and exported.replace("\n", "").isprintable()
        file.write_text(exported)
        assert run_synonyms_command("publish", file).stdout == f"Nothing to change: {summary}"

    file.write_text('[["\\u001b[2J"]]')
    failed, status = run_synonyms_command("publish", file), environment.run_cli("status")
    assert (failed.returncode, status.returncode) == (1, 0)
    assert failed.stderr.startswith("error [bad_dictionary]: entry 1, ['\\x1b[2J']")
    assert "warning: synonyms: a publish failed" in status.stderr
    assert "the last publish failed: entry 1" in run_synonyms_command("show").stderr

    app.publish_synonyms([], tenant=7)
    assert json.loads(run_synonyms_command("rollback", "--json").stdout)["entryCount"] == 2
    assert json.loads(environment.run_cli("synonyms", "schema").stdout) == build_json_schema()


def test_http_publish_show_and_rollback(http):
    first = http.put(ROUTE, json=[QUIZ]).json()
    assert first == {"tenant": None, "version": 1, "entryCount": 1, "changed": True}
    exported = http.get(ROUTE)
    assert (exported.json()["entries"], exported.headers["cache-control"]) == ([QUIZ], "no-store")
    assert http.put(ROUTE, content=exported.content).json()["changed"] is False
    http.put(ROUTE, json=[PTO])
    assert http.post(f"{ROUTE}/rollback").json()["version"] == 3
    conflict = http.post(f"{ROUTE}/rollback?expectedVersion=9")
    assert (conflict.status_code, conflict.json()["code"]) == (409, "conflict")

    for body in (b"", b"\xff", b"[" * 9999, b'[["\\ud800"]]', b'[{"\\ud800": 1}]'):
        rejection = http.put(ROUTE, content=body)
        assert (rejection.status_code, rejection.json()["code"]) == (422, "bad_dictionary")
        assert rejection.headers["content-type"] == "application/problem+json"
    for query in ("tennant=7", "tenant=", "tenant=%00", "tenant=7&tenant=8"):
        assert http.put(f"{ROUTE}?{query}", json=[]).json()["code"] == "bad_request"
    assert http.get(ROUTE).json()["entries"] == [QUIZ]
    assert len(http.get("/api/v1/admin/status").json()["alerts"]) == 1


def test_oversized_body_is_rejected_before_it_is_fully_received(app, http):
    head = f"PUT {ROUTE} HTTP/1.1\r\nHost: x\r\nContent-Length: {10**12}\r\n"
    head += f"Authorization: {http.headers['authorization']}\r\n\r\n"
    with socket.create_connection((http.base_url.host, http.base_url.port), 30) as connection:
        connection.sendall(head.encode() + b" " * (MAX_DICTIONARY_BYTES + 1))
        assert connection.recv(12) == b"HTTP/1.1 422"
    assert "larger than" in app.status().alerts[0]


def test_blocked_publishes_use_one_connection(environment, app, http):
    app.publish_synonyms([])
    lock_holder = environment.connect()
    lock_holder.execute("SELECT FROM sightline.synonym_dictionary FOR UPDATE")
    lock_waiter_query = "SELECT count(*) FROM pg_locks WHERE NOT granted"
    with ThreadPoolExecutor(12) as executor:
        puts = [executor.submit(http.put, ROUTE, json=[["a", word]]) for word in generate_words(12)]
        wait_until(lambda: environment.fetch_value(lock_waiter_query))
        while_blocked = http.get("/healthz").status_code, environment.fetch_value(lock_waiter_query)
        lock_holder.rollback()
    assert while_blocked == (200, 1)
    assert sorted(put.result().json()["version"] for put in puts) == list(range(2, 14))


def test_routes_require_the_matching_permission(environment, app, http):
    def collect_status_codes(headers, query=""):
        return {
            http.put(ROUTE + query, json=[QUIZ], headers=headers).status_code,
            http.put(ROUTE + query, json=[PTO], headers=headers).status_code,
            http.post(f"{ROUTE}/rollback{query}", headers=headers).status_code,
            http.get(ROUTE + query, headers=headers).status_code,
        }

    def get_status_code(headers):
        return http.get("/api/v1/admin/status", headers=headers).status_code

    anonymous_headers = {"Authorization": ""}
    assert collect_status_codes(anonymous_headers) | {get_status_code(anonymous_headers)} == {401}
    for permissions in (
        None,
        [],
        "not-admin",
        "admin",
        {"admin": 1},
        [["admin"]],
        "synonyms:7",
        True,
    ):
        headers = build_auth_headers(permissions)
        assert collect_status_codes(headers) | collect_status_codes(headers, "?tenant=7") | {
            get_status_code(headers)
        } == {403}
    assert collect_status_codes(build_auth_headers(["synonyms:"]), "?tenant=") == {403}
    assert collect_status_codes(build_auth_headers(["synonyms:None"])) == {403}

    token = environment.run_cli("token", ANA, "--tenant", "7").stdout.strip()
    tenant_headers = {"Authorization": f"Bearer {token}"}
    for query in ("", "?tenant=", "?tenant=8", "?tenant=77"):
        assert collect_status_codes(tenant_headers, query) | {get_status_code(tenant_headers)} == {
            403
        }
    assert http.put(ROUTE, content=b"bad", headers=tenant_headers).json()["code"] == "forbidden"
    assert environment.fetch_value("SELECT count(*) FROM sightline.synonym_dictionary") == 0
    assert (
        collect_status_codes(tenant_headers, "?tenant=7")
        == collect_status_codes(build_auth_headers(["admin"]), "?tenant=8")
        == {200}
    )


def test_openapi_schema_matches_the_responses(http):
    assert (
        httpx.get(http.base_url.join("/api/v1/schemas/synonyms.json")).json() == build_json_schema()
    )
    openapi = http.get("/openapi.json").json()

    def matches_schema(part, value):
        schema = part["content"]["application/json"]["schema"]
        return Draft202012Validator(schema | {"components": openapi["components"]}).is_valid(value)

    body = openapi["paths"][ROUTE]["put"]["requestBody"]
    assert all(
        matches_schema(body, valid_file) for valid_file in VALID_FILES
    ) and not matches_schema(body, [{"from": "a"}])
    http.put(ROUTE, json=[QUIZ])
    for method, path in [
        ("put", ROUTE),
        ("get", ROUTE),
        ("post", f"{ROUTE}/rollback"),
        ("get", "/api/v1/admin/status"),
    ]:
        operation = openapi["paths"][path][method]
        response = http.request(method, path, json=[ROI] if method == "put" else None)
        assert matches_schema(operation["responses"]["200"], response.json())
        assert operation["security"] and "403" in operation["responses"]
