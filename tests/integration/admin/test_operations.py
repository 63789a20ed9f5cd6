"""Status, metrics, and the admin routes for erasure and repair."""

import json
import logging
import re

import pytest
from fastapi.testclient import TestClient
from prometheus_client.parser import text_string_to_metric_families

from sightline import Auth, Limits
from sightline.web.api import create_api
from sightline.web.tokens import Tokens
from tests.support.chat import ANA
from tests.support.environment import SECRET
from tests.support.paths import REPOSITORY_ROOT
from tests.support.search import search_ids

DOCS = REPOSITORY_ROOT / "docs"
TOKENS = Tokens(Auth(), SECRET)


def create_client(app, *permissions):
    token = TOKENS.issue("root", claims={"sightline": list(permissions)})
    return TestClient(create_api(app, TOKENS), headers={"Authorization": f"Bearer {token}"})


def fetch_metrics(app):
    families = text_string_to_metric_families(create_client(app, "admin").get("/metrics").text)
    return {(s.name, *s.labels.values()): s.value for family in families for s in family.samples}


def test_every_admin_route_requires_the_admin_claim(app):
    user, tenant = create_client(app), create_client(app, "synonyms:7")
    paths = user.get("/openapi.json").json()["paths"]
    routes = [(m, p) for p in paths for m in paths[p] if "/admin/" in p or p == "/metrics"]
    assert len(routes) == 14
    for method, path in routes:
        assert (
            user.request(method, path).status_code
            == tenant.request(method, path).status_code
            == 403
        )
        assert user.request(method, path, headers={"Authorization": ""}).status_code == 401


def test_erase_restore_and_rebuild_over_http(environment, app):
    environment.insert_messages("hello", count=2)
    environment.insert_messages("hello", author=2)
    app.sync()
    admin = create_client(app, "admin")

    def post(path):
        return admin.post(f"/api/v1/admin/{path}").json()

    assert post("erasures?surface=message&key=1&reason=gdpr&correlationId=c9") == {"erased": 1}
    assert post("erasures?surface=message&filter=fromUserIds&value=2&reason=deleted") == {
        "erased": 1
    }
    assert search_ids(app, "hello") == {"2"}
    [entry] = admin.get("/api/v1/admin/erasures?key=1&open=true").json()["erasures"]
    assert (entry["actor"], entry["correlationId"], entry["completedAt"]) == ("root", "c9", None)
    assert post("erasures/restore?surface=message&key=3") == {"restored": 1}
    for path, version in [("rebuild", 2), ("rollback?surface=message", 1), ("erasures/scrub", 3)]:
        assert post(path) == {"status": "queued"}
        assert app.sync().surfaces[0].version == version
    assert (search_ids(app, "hello"), app.status().erasures.unscrubbed) == ({"2", "3"}, 0)


@pytest.mark.parametrize(
    ("path", "expected_message"),
    [
        ("erasures?surface=message&key=1", "reason: Field required"),
        ("erasures?surface=message&key=x&reason=gdpr", "'x' is not of its column's type"),
        ("erasures?surface=message&reason=gdpr", "either key, or filter and value"),
        ("erasures?surface=%00&key=1&reason=gdpr", "no NUL"),
        ("rebuild?surfase=message", "Did you mean 'surface'"),
        ("rebuild?surface=", "unknown surface"),
        ("rollback?surface=message", "no earlier version"),
    ],
)
def test_invalid_admin_request_returns_422_with_its_cause(app, path, expected_message):
    response = create_client(app, "admin").post(f"/api/v1/admin/{path}")
    assert (response.status_code, expected_message in response.text) == (422, True), response.text


def test_quarantine_is_listed_and_retried(environment):
    keys = environment.insert_messages("hello " * 30)
    low_limit_app = environment.create_synced_app(limits=Limits(document_characters=100))
    [entry] = (
        create_client(low_limit_app, "admin").get("/api/v1/admin/quarantine").json()["quarantined"]
    )
    assert (entry["key"], entry["cause"]) == ("1", "its text is longer than 100 characters")
    default_limit_app = environment.create_app()
    default_limit_app.retry_quarantine()
    assert (default_limit_app.quarantine(), search_ids(default_limit_app, "hello")) == ([], keys)
    environment.configure_app()
    assert json.loads(environment.run_cli("quarantine", "--retry", "--json").stdout) == {
        "quarantined": []
    }


def test_metrics_reflect_searches_lag_and_erasures(environment, app):
    environment.insert_messages("hello", count=4)
    app.erase("message", 1, reason="gdpr")
    app.sync()
    environment.execute("DELETE FROM messages WHERE id = 2")
    environment.execute("UPDATE sightline.outbox SET created_at = now() - interval '10 minutes'")
    app.search("hello", actor=ANA)
    samples = fetch_metrics(app)
    assert samples["sightline_documents", "message"] == 3
    assert samples["sightline_queue_age_seconds", "message"] >= 600
    assert samples["sightline_index_disk_bytes", "message"] > 1000
    assert [samples["sightline_candidates_total", o] for o in ("shown", "rejected")] == [2, 1]
    assert (
        samples["sightline_search_seconds_count",] == samples["sightline_erasures_completed",] == 1
    )
    assert re.fullmatch(r"surface.message: a change has waited 6\d\d s", *app.status().alerts)
    app.sync()
    samples = fetch_metrics(app)
    assert samples["sightline_receipt_lag_seconds", "message"] >= 600
    assert (samples["sightline_erasures_late",], samples["sightline_alerts",]) == (1, 0)


def test_status_alerts_while_triggers_are_disabled(environment, app):
    environment.execute("ALTER TABLE messages DISABLE TRIGGER USER")
    keys = environment.insert_messages("hello")
    assert "public.messages lacks triggers" in app.status().alerts[0]
    app.reconcile(full=True)
    assert (app.status().alerts, search_ids(app, "hello")) == ([], keys)


def test_alert_rules_use_exported_metrics_and_are_in_the_runbook(app):
    rules, runbook = (
        (DOCS / name).read_text() for name in ("reference/alerts.yml", "how-to/runbook.md")
    )
    names = {name for name, *_ in fetch_metrics(app)}
    assert set(re.findall(r"sightline_\w+", rules)) <= names
    for name in re.findall(r"alert: (\w+)", rules):
        assert f"`{name}`" in runbook
    for name in (name for name in names if name.startswith("sightline_")):
        assert f"`{re.sub('^sightline_|_(bucket|count|sum)$', '', name)}`" in runbook


def test_logs_contain_no_document_text(environment, caplog):
    caplog.set_level(logging.DEBUG, "sightline")
    environment.insert_messages("quokka " * 30)
    environment.insert_messages("quokka")
    app = environment.create_synced_app(limits=Limits(document_characters=100))
    environment.execute(
        "UPDATE messages SET body = 'quokka too' WHERE id = 2; DELETE FROM sightline.outbox"
    )
    app.reconcile(full=True)
    app.search("quokka", actor=ANA)
    app.erase("message", 2, reason="gdpr")
    app.scrub()
    assert len(caplog.records) > 2
    assert "quokka" not in caplog.text
