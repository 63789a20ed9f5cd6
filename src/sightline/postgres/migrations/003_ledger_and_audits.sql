-- Erasure, and the record of reconciliations. No table here holds any of the application's text.

-- One installed surface. `install` writes its functions sightline.key_<id> and holding_<id>.
CREATE TABLE sightline.surface (
    id integer GENERATED ALWAYS AS IDENTITY PRIMARY KEY,
    name text NOT NULL UNIQUE,
    -- The surfaces whose erasures carry over to this one.
    erase_with text[] NOT NULL,
    erasure_deadline interval NOT NULL,
    -- Why its last rebuild was given up, until one succeeds.
    rebuild_failure text,
    rebuild_failed_at timestamptz
);

-- A document with one of these is neither shown nor indexed.
CREATE TABLE sightline.tombstone (
    surface text NOT NULL,
    key text COLLATE "C" NOT NULL,
    -- What `erase` was called on: see origin_of. Restoring that lifts this.
    origin bytea NOT NULL,
    checked_at timestamptz NOT NULL DEFAULT now(),
    PRIMARY KEY (surface, key, origin)
) WITH (autovacuum_analyze_threshold = 10);
CREATE INDEX tombstone_origin ON sightline.tombstone (origin);
CREATE INDEX tombstone_age ON sightline.tombstone (surface, checked_at);

-- The ledger. No sequence: drawing from one would change the application's lastval().
CREATE TABLE sightline.erasure (
    id uuid PRIMARY KEY DEFAULT gen_random_uuid(),
    surface text NOT NULL,
    -- NULL where a call found no documents. They may have just been deleted, and need a scrub.
    key text COLLATE "C",
    reason text NOT NULL,
    actor text,
    correlation_id text,
    requested_at timestamptz NOT NULL,
    due_at timestamptz NOT NULL,
    retry_at timestamptz NOT NULL DEFAULT '-infinity',
    -- When every version of the index was read back without it.
    completed_at timestamptz,
    -- When the last index files that could hold its words were deleted.
    scrubbed_at timestamptz
);
CREATE INDEX erasure_open ON sightline.erasure (due_at) WHERE completed_at IS NULL;
CREATE INDEX erasure_unscrubbed ON sightline.erasure (surface, completed_at) WHERE scrubbed_at IS NULL;
CREATE INDEX erasure_to_scrub ON sightline.erasure (surface, requested_at)
    WHERE scrubbed_at IS NULL AND reason IN ('gdpr', 'redacted');
CREATE INDEX erasure_order ON sightline.erasure (requested_at);

-- One comparison of Postgres, the receipts and the engine. Its job says how far it has come.
CREATE TABLE sightline.audit (
    id bigint GENERATED ALWAYS AS IDENTITY PRIMARY KEY,
    index_id integer NOT NULL REFERENCES sightline.index ON DELETE CASCADE,
    kind text NOT NULL,
    -- Receipts from this version on are new to the next audit.
    version bigint NOT NULL DEFAULT nextval('sightline.document_version'),
    listing integer NOT NULL DEFAULT 0,
    compared bigint NOT NULL DEFAULT 0,
    missing bigint NOT NULL DEFAULT 0,
    stale bigint NOT NULL DEFAULT 0,
    orphaned bigint NOT NULL DEFAULT 0,
    started_at timestamptz NOT NULL DEFAULT clock_timestamp(),
    finished_at timestamptz
);
CREATE INDEX audit_latest ON sightline.audit (index_id, kind, id);
ALTER TABLE sightline.job ADD audit_id bigint REFERENCES sightline.audit ON DELETE CASCADE;

CREATE FUNCTION sightline.surface_id(surface text) RETURNS integer
LANGUAGE plpgsql STABLE SET search_path = pg_catalog, pg_temp AS $$
DECLARE
    known integer := (SELECT id FROM sightline.surface s WHERE s.name = surface_id.surface);
BEGIN
    IF known IS NULL THEN
        RAISE invalid_parameter_value USING MESSAGE = format('there is no surface %L', surface);
    END IF;
    RETURN known;
END $$;

-- The key as a tombstone spells it. One that is not of its column's type is an error.
CREATE FUNCTION sightline.canonical_key(surface text, key text) RETURNS text
LANGUAGE plpgsql STABLE SET search_path = pg_catalog, pg_temp AS $$
DECLARE
    canonical text;
BEGIN
    EXECUTE format('SELECT sightline.key_%s($1)', sightline.surface_id(surface))
    INTO canonical USING key;
    IF canonical IS NULL THEN
        RAISE invalid_parameter_value USING MESSAGE = format('%L is no key of %s', key, surface);
    END IF;
    RETURN canonical;
END $$;

-- The keys of the documents that hold one of the values for a filter, or for '@' and a surface.
CREATE FUNCTION sightline.holding(surface text, via text, wanted text[]) RETURNS text[]
LANGUAGE plpgsql STABLE SET search_path = pg_catalog, pg_temp AS $$
DECLARE
    keys text[];
BEGIN
    EXECUTE format('SELECT sightline.holding_%s($1, $2)', sightline.surface_id(surface))
    INTO keys USING via, wanted;
    RETURN keys;
END $$;

-- A digest, since two long keys would not fit in one entry of a B-tree.
CREATE FUNCTION sightline.origin_of(surface text, key text) RETURNS bytea
LANGUAGE sql STABLE RETURN sha256(convert_to(surface || ' ' || key, 'UTF8'));

-- Returns how many documents it hid, those of dependent surfaces included. With no origin, each
-- key is its own. One call of `erase` has one moment.
CREATE FUNCTION sightline.bury(
    surface text, keys text[], reason text, origin bytea, moment timestamptz = clock_timestamp()
) RETURNS bigint LANGUAGE plpgsql SET search_path = pg_catalog, pg_temp AS $$
DECLARE
    dependent text;
    parent text;
    buried bigint;
    who text := nullif(current_setting('sightline.actor', true), '');
    correlation text := nullif(current_setting('sightline.correlation_id', true), '');
BEGIN
    IF reason IS NULL OR reason NOT IN ('deleted', 'redacted', 'gdpr', 'moderated') THEN
        RAISE invalid_parameter_value USING MESSAGE =
            format('the reason must be deleted, redacted, gdpr or moderated, not %L', reason);
    END IF;
    -- What a cycle of erase_with comes back to has this moment already, and is not followed again.
    WITH added AS (
        INSERT INTO sightline.tombstone AS t (surface, key, origin, checked_at)
        SELECT bury.surface, given,
               coalesce(bury.origin, sightline.origin_of(bury.surface, given)), moment
        FROM unnest(keys) given ORDER BY given
        ON CONFLICT ON CONSTRAINT tombstone_pkey DO UPDATE SET checked_at = moment
        WHERE t.checked_at <> moment
        RETURNING key
    )
    SELECT ARRAY(SELECT key FROM added) INTO keys;
    INSERT INTO sightline.erasure (surface, key, reason, actor, correlation_id, requested_at, due_at)
    SELECT s.name, given, bury.reason, who, correlation, moment, moment + s.erasure_deadline
    FROM sightline.surface s, unnest(keys) given
    WHERE s.name = bury.surface;
    buried := cardinality(keys);
    FOR dependent IN SELECT name FROM sightline.surface WHERE bury.surface = ANY(erase_with) LOOP
        IF origin IS NOT NULL AND cardinality(keys) > 0 THEN
            buried := buried + sightline.bury(
                dependent, sightline.holding(dependent, '@' || surface, keys), reason, origin, moment
            );
        ELSIF origin IS NULL THEN
            FOREACH parent IN ARRAY keys LOOP
                buried := buried + sightline.bury(
                    dependent, sightline.holding(dependent, '@' || surface, ARRAY[parent]),
                    reason, sightline.origin_of(surface, parent), moment
                );
            END LOOP;
        END IF;
    END LOOP;
    IF origin IS NULL THEN
        -- An entry with no key for each surface within reach that had no documents.
        WITH RECURSIVE reached(name) AS (
            SELECT bury.surface COLLATE "default"
            UNION
            SELECT s.name FROM sightline.surface s JOIN reached r ON r.name = ANY(s.erase_with)
        )
        INSERT INTO sightline.erasure (surface, reason, actor, correlation_id, requested_at, due_at)
        SELECT s.name, bury.reason, who, correlation, moment, moment + s.erasure_deadline
        FROM sightline.surface s JOIN reached USING (name)
        WHERE NOT EXISTS (
            SELECT FROM sightline.erasure e WHERE e.requested_at = moment AND e.surface = s.name
        );
    END IF;
    RETURN buried;
END $$;

-- These three are for the application. `install --grant ROLE` lets a role call them.

CREATE FUNCTION sightline.erase(surface text, key text, reason text) RETURNS bigint
LANGUAGE sql SECURITY DEFINER SET search_path = pg_catalog, pg_temp AS $$
    SELECT sightline.bury(surface, ARRAY[sightline.canonical_key(surface, key)], reason, NULL)
$$;

CREATE FUNCTION sightline.erase_where(surface text, filter text, value text, reason text)
RETURNS bigint LANGUAGE plpgsql SECURITY DEFINER SET search_path = pg_catalog, pg_temp AS $$
BEGIN
    IF value IS NULL THEN
        RAISE invalid_parameter_value USING MESSAGE = 'the value is NULL';
    END IF;
    RETURN sightline.bury(surface, sightline.holding(surface, filter, ARRAY[value]), reason, NULL);
END $$;

-- Returns how many documents it lifted a tombstone from.
CREATE FUNCTION sightline.restore(surface text, key text) RETURNS bigint
LANGUAGE plpgsql SECURITY DEFINER SET search_path = pg_catalog, pg_temp AS $$
DECLARE
    canonical text := sightline.canonical_key(surface, key);
    restored bigint;
BEGIN
    WITH lifted AS (
        DELETE FROM sightline.tombstone t
        WHERE (t.surface = restore.surface AND t.key = canonical)
           OR t.origin = sightline.origin_of(restore.surface, canonical)
        RETURNING t.surface, t.key
    ), changes AS (
        INSERT INTO sightline.outbox (surface, change, keys)
        SELECT l.surface, 'write', array_agg(DISTINCT l.key) FROM lifted l GROUP BY l.surface
        RETURNING keys
    )
    SELECT coalesce(sum(cardinality(keys)), 0) INTO restored FROM changes;
    RETURN restored;
END $$;

REVOKE ALL ON FUNCTION sightline.erase, sightline.erase_where, sightline.restore FROM PUBLIC;
