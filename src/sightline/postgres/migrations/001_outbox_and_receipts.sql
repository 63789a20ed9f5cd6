-- Sightline's own schema. No table here holds any of the application's text: only keys and hashes.

CREATE TABLE sightline.installation (
    only_row boolean PRIMARY KEY DEFAULT true CHECK (only_row),
    -- Encrypts cursors, so that every process can read another's.
    cursor_key bytea NOT NULL DEFAULT sha256(uuid_send(gen_random_uuid()) || uuid_send(gen_random_uuid())),
    -- The index folder whose worker projects, and when that worker last said so.
    folder text,
    folder_seen_at timestamptz,
    -- The indexes that had files there when it last looked.
    index_ids integer[] NOT NULL DEFAULT '{}'
);
INSERT INTO sightline.installation DEFAULT VALUES;

-- One version of one surface's index.
CREATE TABLE sightline.index (
    id integer GENERATED ALWAYS AS IDENTITY PRIMARY KEY,
    surface text NOT NULL,
    version integer NOT NULL,
    role text NOT NULL CHECK (role IN ('serving', 'building', 'retired')),
    token uuid NOT NULL DEFAULT gen_random_uuid(),
    layout jsonb NOT NULL,
    -- The declaration that built it, and how it is validated.
    blueprint jsonb NOT NULL,
    state text NOT NULL DEFAULT 'new' CHECK (state IN ('new', 'backfilling', 'ready')),
    -- The engine's last commit that has receipts. Files that are behind it have lost something.
    position bigint NOT NULL DEFAULT 0,
    scanned bigint NOT NULL DEFAULT 0,
    estimated bigint NOT NULL DEFAULT 0,
    -- Jobs finished and failed, and how long the last live change waited for its receipt.
    batches bigint NOT NULL DEFAULT 0,
    failures bigint NOT NULL DEFAULT 0,
    receipt_lag interval NOT NULL DEFAULT '0',
    created_at timestamptz NOT NULL DEFAULT clock_timestamp(),
    retired_at timestamptz,
    UNIQUE (surface, role)
);

-- One watched table of one surface. Its trigger function is sightline.capture_<id>.
CREATE TABLE sightline.watch (
    id integer GENERATED ALWAYS AS IDENTITY PRIMARY KEY,
    surface text NOT NULL,
    capture jsonb NOT NULL,
    -- The table and its partitions, as last seen.
    members text[] NOT NULL DEFAULT '{}',
    broken_at timestamptz
);

-- Written by triggers, in the application's transaction. No foreign key: it would cost a lock.
-- No sequence: drawing from one would change what lastval() tells the application after its INSERT.
CREATE TABLE sightline.outbox (
    watch_id integer,
    -- In place of a watch, for a change that no trigger saw.
    surface text,
    -- 'resync' and 'broken' carry no keys: anything may have changed.
    change text NOT NULL,
    keys text[],
    -- For the ledger, should the change turn out to remove a document.
    actor text DEFAULT nullif(current_setting('sightline.actor', true), ''),
    correlation_id text DEFAULT nullif(current_setting('sightline.correlation_id', true), ''),
    created_at timestamptz NOT NULL DEFAULT now()
) WITH (
    autovacuum_vacuum_scale_factor = 0,
    autovacuum_vacuum_threshold = 1000,
    -- Truncating takes a lock that the application's writes would queue behind.
    vacuum_truncate = false
);
CREATE INDEX outbox_order ON sightline.outbox (created_at);
-- With no key, a publication FOR ALL TABLES would otherwise forbid our deletes.
ALTER TABLE sightline.outbox REPLICA IDENTITY FULL;

-- In order of priority.
CREATE TYPE sightline.lane AS ENUM ('erase', 'project', 'backfill');

CREATE TABLE sightline.job (
    id bigint GENERATED ALWAYS AS IDENTITY PRIMARY KEY,
    index_id integer NOT NULL REFERENCES sightline.index ON DELETE CASCADE,
    lane sightline.lane NOT NULL,
    format smallint NOT NULL DEFAULT 1,
    -- project: make the engine agree with Postgres on these keys.
    -- expand:  find the documents of these parent keys.
    -- scan:    list the next page of the source's keys.
    -- sweep:   list the next receipts that the scan did not renew.
    -- audit:   compare the next page of an audit.
    kind text NOT NULL CHECK (kind IN ('project', 'expand', 'scan', 'sweep', 'audit')),
    keys text[] NOT NULL DEFAULT '{}',
    -- From a key to the actor and the correlation id of its change, where there were any.
    origins jsonb,
    watch_id integer REFERENCES sightline.watch ON DELETE CASCADE,
    after_key text,
    since_version bigint,
    -- Failures of Postgres or the engine. These never lead to quarantine.
    attempts integer NOT NULL DEFAULT 0,
    -- Failures of the rows themselves.
    strikes integer NOT NULL DEFAULT 0,
    error text,
    run_after timestamptz NOT NULL DEFAULT now(),
    -- When the oldest change behind this job was made.
    created_at timestamptz NOT NULL DEFAULT now()
) WITH (autovacuum_vacuum_scale_factor = 0, autovacuum_vacuum_threshold = 1000);
CREATE INDEX job_order ON sightline.job (lane, id);

CREATE SEQUENCE sightline.document_version;

-- What the engine holds durably. No foreign key: it would double the cost of a backfill.
CREATE TABLE sightline.receipt (
    index_id integer NOT NULL,
    key text COLLATE "C" NOT NULL,
    version bigint NOT NULL,
    content_hash bigint,
    state text NOT NULL DEFAULT 'indexed',
    cause text,
    PRIMARY KEY (index_id, key)
);
CREATE INDEX receipt_quarantined ON sightline.receipt (index_id) WHERE state = 'quarantined';

-- The one text form of a value whose spelling would depend on the connection's settings.
CREATE FUNCTION sightline.text_form(value anyelement) RETURNS text
LANGUAGE plpgsql STABLE STRICT PARALLEL SAFE
SET search_path = pg_catalog, pg_temp
SET timezone = 'UTC'
SET datestyle = 'ISO, YMD'
SET intervalstyle = 'iso_8601'
SET extra_float_digits = 1
SET bytea_output = 'hex'
AS $$ BEGIN RETURN value::text; END $$;

-- The text as a value of the sample's type, or NULL if it is not one.
CREATE FUNCTION sightline.parsed(value text, sample anyelement) RETURNS anyelement
LANGUAGE plpgsql STABLE
SET search_path = pg_catalog, pg_temp
SET timezone = 'UTC'
SET datestyle = 'ISO, YMD'
AS $$
DECLARE result ALIAS FOR $0;
BEGIN
    result := value;
    RETURN result;
EXCEPTION WHEN OTHERS THEN
    RETURN NULL;
END $$;
