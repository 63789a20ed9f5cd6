"""Row-level security policies and roles for the chat schema."""

from types import SimpleNamespace

import pytest

from sightline.errors import NotFound
from tests.support.chat import ANA, declare_table
from tests.support.servers.pgbouncer import requires_pgbouncer

POLICIES = """
CREATE FUNCTION claim(name text) RETURNS text LANGUAGE sql STABLE
RETURN nullif(current_setting('request.jwt.claims', true), '')::jsonb ->> name;
CREATE FUNCTION me() RETURNS int LANGUAGE sql STABLE
RETURN nullif(current_setting('request.jwt.claim.sub', true), '')::int;
ALTER TABLE messages ADD draft bool DEFAULT false, ENABLE ROW LEVEL SECURITY;
ALTER TABLE channels ENABLE ROW LEVEL SECURITY;
ALTER TABLE members ENABLE ROW LEVEL SECURITY;
CREATE POLICY own ON members USING (user_id = me());
CREATE POLICY open ON channels USING (NOT private);
CREATE POLICY joined ON channels TO {member}
USING (id IN (SELECT channel_id FROM members) OR id::text = claim('pass'));
CREATE POLICY readable ON messages
USING (channel_id IN (SELECT id FROM channels) AND (NOT draft OR author_id = me()));
"""


@pytest.fixture
def rls(environment, create_role):
    """The roles, and `declare_surface`, which declares messages under them."""
    member, anonymous_role = (
        create_role("GRANT SELECT ON ALL TABLES IN SCHEMA public TO {role}")[0] for _ in "mv"
    )
    environment.execute(POLICIES.format(member=member))
    roles = {"role": member, "anonymous": True, "anonymous_role": anonymous_role}

    def declare_surface(name="message", rule=None, **fields):
        rule = rule or {"scope": "channel_id", "scopes": "SELECT id FROM channels"}
        if "source" in fields:
            watch = [{"table": "messages", "column": "id"}]
            fields = {"table": None, "key": "id", "watch": watch} | fields
        return declare_table(name, **{"table": "messages", "access": roles | rule} | fields)

    return SimpleNamespace(
        member=member, anonymous_role=anonymous_role, declare_surface=declare_surface
    )


@pytest.fixture(params=["direct", pytest.param("pgbouncer", marks=requires_pgbouncer)])
def connection_url(request, environment):
    """The URL of the test's database, once direct and once through PgBouncer."""
    return (
        environment.url if request.param == "direct" else request.getfixturevalue("pgbouncer_url")
    )


def try_open(app, key, actor=ANA, surface="message", **options):
    """Return the opened document, or None if `actor` may not see it."""
    try:
        return app.open(surface, key, actor=actor, **options)
    except NotFound:
        return None


def collect_findings(environment, level, *declarations, **options):
    """Return the findings of `check` at `level`, joined into one string."""
    findings = environment.create_app(*declarations, **options).check().findings
    return " ".join(str(finding) for finding in findings if finding.level == level)
