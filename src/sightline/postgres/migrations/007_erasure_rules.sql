-- Erasure rules: each request is stored as a rule, and tombstones are derived from the rules.

-- A surface keeps its row while it is disabled or undeclared, so that its rules still apply.
ALTER TABLE sightline.surface
    -- A SurfaceRecord: see postgres/surfaces.py.
    ADD definition jsonb NOT NULL DEFAULT '{}',
    -- The surfaces that share their erasures with this one, as after a rename.
    ADD aliases text[] NOT NULL DEFAULT '{}',
    -- Replaced in every row when any definition changes, so that processes reload them.
    ADD revision uuid NOT NULL DEFAULT gen_random_uuid();

UPDATE sightline.surface s SET definition = jsonb_strip_nulls(jsonb_build_object(
    'enabled', true,
    'key_types', (
        SELECT jsonb_path_query_array(layout, '$.key[*].type') FROM sightline.index
        WHERE surface = s.name ORDER BY id DESC LIMIT 1
    ),
    'key_origins', (
        SELECT jsonb_agg(jsonb_build_array(capture -> 'table') || jsonb_path_query_array(capture, '$.key[*].name'))
        FROM sightline.watch WHERE surface = s.name AND capture ->> 'documents' IS NULL
    )
));
INSERT INTO sightline.surface (name, erase_with, erasure_deadline)
SELECT DISTINCT surface, '{}'::text[], interval '60 seconds' FROM sightline.tombstone
WHERE surface NOT IN (SELECT name FROM sightline.surface) ORDER BY surface;

-- One call of `erase` or `erase_where`. It applies until `restore` deletes it.
CREATE TABLE sightline.erasure_rule (
    id uuid PRIMARY KEY DEFAULT gen_random_uuid(),
    surface text NOT NULL,
    -- The column of `source` that must equal `value`, or '' where `value` is the key.
    field text COLLATE "C" NOT NULL,
    value text COLLATE "C" NOT NULL,
    reason text NOT NULL,
    actor text DEFAULT nullif(current_setting('sightline.actor', true), ''),
    correlation_id text DEFAULT nullif(current_setting('sightline.correlation_id', true), ''),
    created_at timestamptz NOT NULL DEFAULT clock_timestamp()
) WITH (autovacuum_analyze_threshold = 10);
CREATE INDEX erasure_rule_match ON sightline.erasure_rule (surface, field, value);

-- A tombstone is now one document that one rule covers, and stays when the row stops matching.
-- There is no unique index and no foreign key, so that adding one never waits for a lock.
ALTER TABLE sightline.tombstone
    DROP CONSTRAINT tombstone_pkey, REPLICA IDENTITY FULL, ADD rule_id uuid,
    -- The document through which `erase_with` propagated the rule.
    ADD parent_surface text, ADD parent_key text COLLATE "C";
DROP INDEX sightline.tombstone_origin, sightline.tombstone_age;

-- A tombstone that is its own origin, or whose origin was pruned, becomes a rule for its key.
-- It takes the strictest reason in the ledger, preferring entries that no parent caused.
WITH roots AS MATERIALIZED (
    SELECT t.*, gen_random_uuid() AS id, t.origin = sightline.origin_of(t.surface, t.key) AS is_origin
    FROM sightline.tombstone t
    WHERE t.origin = sightline.origin_of(t.surface, t.key) OR NOT EXISTS (
        SELECT FROM sightline.tombstone root
        WHERE root.origin = t.origin AND root.origin = sightline.origin_of(root.surface, root.key)
    )
), rules AS (
    INSERT INTO sightline.erasure_rule
    SELECT DISTINCT ON (r.id) r.id, r.surface, '', r.key, coalesce(e.reason, 'deleted'), e.actor,
           e.correlation_id, coalesce(e.requested_at, r.checked_at)
    FROM roots r LEFT JOIN sightline.erasure e ON (e.surface, e.key) = (r.surface, r.key)
    LEFT JOIN sightline.tombstone carried
        ON (carried.surface, carried.key, carried.checked_at) = (e.surface, e.key, e.requested_at)
        AND carried.origin <> r.origin
    ORDER BY r.id, carried.key IS NULL DESC,
             array_position('{gdpr,redacted,moderated,deleted}', e.reason), e.requested_at DESC
), previous AS (
    DELETE FROM sightline.tombstone RETURNING *
)
INSERT INTO sightline.tombstone (surface, key, origin, rule_id, parent_surface, parent_key)
SELECT surface, key, origin, id, NULL, NULL FROM roots
UNION ALL
SELECT t.surface, t.key, t.origin, r.id, r.surface, r.key
FROM previous t JOIN roots r ON r.is_origin AND r.origin = t.origin
WHERE (t.surface, t.key) <> (r.surface, r.key);

ALTER TABLE sightline.tombstone
    DROP origin, DROP checked_at, ALTER rule_id SET NOT NULL;
CREATE INDEX tombstone_key ON sightline.tombstone (surface, key);
CREATE INDEX tombstone_rule ON sightline.tombstone (rule_id, parent_key);

-- A document that `restore` has exempted from a filter's or a parent's rule.
CREATE TABLE sightline.erasure_exemption (
    rule_id uuid REFERENCES sightline.erasure_rule ON DELETE CASCADE,
    surface text,
    key text COLLATE "C",
    PRIMARY KEY (rule_id, surface, key)
) WITH (autovacuum_analyze_threshold = 10);
CREATE INDEX erasure_exemption_key ON sightline.erasure_exemption (surface, key);

-- Pending work to find the documents that a rule covers: see indexing/tombstones.py.
CREATE TABLE sightline.erasure_task (
    id uuid PRIMARY KEY DEFAULT gen_random_uuid(),
    -- The rule whose ledger entries wait for this task. A task adds tombstones for every rule.
    rule_id uuid NOT NULL,
    -- propagate: create a task for each surface that the match on `surface` reaches.
    -- match:     find the rows of `surface` whose `field` equals one of `match_values`.
    kind text NOT NULL CHECK (kind IN ('propagate', 'match')),
    surface text NOT NULL,
    field text NOT NULL,
    match_values text[] NOT NULL,
    requested_at timestamptz NOT NULL,
    retry_at timestamptz NOT NULL DEFAULT '-infinity',
    error text
);
CREATE INDEX erasure_task_rule ON sightline.erasure_task (rule_id);
CREATE INDEX erasure_task_order ON sightline.erasure_task (retry_at, requested_at);

ALTER TABLE sightline.erasure
    ADD rule_id uuid,
    -- The arguments of `erase_where` and `restore_where`.
    ADD filter text, ADD value text,
    -- Where `reason` is 'restored', the reason of the rule that was removed.
    ADD lifted_reason text;
CREATE INDEX erasure_of_rule ON sightline.erasure (rule_id, completed_at) WHERE rule_id IS NOT NULL;

-- Each surface had two generated functions, named after its id.
DO $$
DECLARE
    generated regprocedure;
BEGIN
    FOR generated IN
        SELECT oid FROM pg_proc
        WHERE pronamespace = 'sightline'::regnamespace AND proname ~ '^(key|holding)_\d+$'
    LOOP
        EXECUTE format('DROP FUNCTION %s', generated);
    END LOOP;
END $$;
ALTER TABLE sightline.surface DROP id, DROP CONSTRAINT surface_name_key, ADD PRIMARY KEY (name);
DROP FUNCTION sightline.restore, sightline.bury, sightline.holding, sightline.origin_of,
    sightline.surface_id;

CREATE FUNCTION sightline.get_surface(surface text) RETURNS sightline.surface
LANGUAGE plpgsql STABLE SET search_path = pg_catalog, pg_temp AS $$
DECLARE
    result sightline.surface := (SELECT s FROM sightline.surface s WHERE s.name = get_surface.surface);
BEGIN
    IF result.name IS NULL THEN
        RAISE invalid_parameter_value USING MESSAGE = format('there is no surface %L', surface);
    END IF;
    RETURN result;
END $$;

-- The text that Column.build_normalized_sql gives for `value` cast to `type_name`, for callers that
-- know the type only at run time. A NULL type returns `value` unchanged.
CREATE FUNCTION sightline.normalize_value(value text, type_name text) RETURNS text
LANGUAGE plpgsql STABLE SET search_path = pg_catalog, pg_temp SET timezone = 'UTC' AS $$
DECLARE
    result text;
BEGIN
    IF type_name IS NULL THEN
        RETURN value;
    END IF;
    EXECUTE format(CASE
        WHEN type_name = 'pg_catalog.numeric' THEN 'SELECT trim_scale($1::%s)::text'
        WHEN type_name LIKE '%.citext' THEN 'SELECT lower($1::%s::text)'
        ELSE 'SELECT sightline.text_form($1::%s)'
    END, format_type(type_name::regtype, -1)) INTO result USING value;
    RETURN result;
END $$;

-- The key as a tombstone stores it. A key that is not of its column's type is an error.
CREATE OR REPLACE FUNCTION sightline.canonical_key(surface text, key text) RETURNS text
LANGUAGE plpgsql STABLE SET search_path = pg_catalog, pg_temp AS $$
DECLARE
    types jsonb := coalesce((sightline.get_surface(surface)).definition -> 'key_types', '[null]');
    canonical text;
BEGIN
    IF jsonb_array_length(types) = 1 THEN
        canonical := sightline.normalize_value(key, types ->> 0);
    ELSIF jsonb_array_length(key::jsonb) = jsonb_array_length(types) THEN
        SELECT jsonb_agg(
            CASE type_name WHEN 'pg_catalog.int8' THEN part::jsonb ELSE to_jsonb(part) END ORDER BY n
        )::text INTO canonical
        FROM jsonb_array_elements_text(types) WITH ORDINALITY t(type_name, n),
             sightline.normalize_value(key::jsonb ->> (n::int - 1), type_name) part
        HAVING count(part) = count(*);
    END IF;
    IF canonical IS NULL THEN
        RAISE invalid_parameter_value USING MESSAGE = format('%L is no key of %s', key, surface);
    END IF;
    RETURN canonical;
END $$;

-- A stored value in the canonical form of `type_name` or, if that is NULL, of the surface's key.
-- A value that does not parse is returned unchanged, and matches no row.
CREATE FUNCTION sightline.convert_value(surface text, type_name text, value text) RETURNS text
LANGUAGE plpgsql STABLE SET search_path = pg_catalog, pg_temp AS $$
BEGIN
    RETURN CASE WHEN type_name IS NULL THEN sightline.canonical_key(surface, value)
                ELSE sightline.normalize_value(value, type_name) END;
EXCEPTION WHEN data_exception THEN
    RETURN value;
END $$;

-- The column of a declared filter, and `value` as a rule stores it.
CREATE FUNCTION sightline.resolve_filter(surface text, filter text, INOUT value text, OUT field text)
LANGUAGE plpgsql STABLE SET search_path = pg_catalog, pg_temp AS $$
DECLARE
    declared jsonb := (sightline.get_surface(surface)).definition #> ARRAY['filters', filter];
BEGIN
    IF declared IS NULL THEN
        RAISE invalid_parameter_value USING MESSAGE = format('surface %s has no filter %L', surface, filter);
    ELSIF value IS NULL THEN
        RAISE invalid_parameter_value USING MESSAGE = 'the value is NULL';
    END IF;
    field := declared ->> 'name';
    value := sightline.normalize_value(value, declared ->> 'type');
END $$;

CREATE FUNCTION sightline.validate_reason(reason text) RETURNS void
LANGUAGE plpgsql IMMUTABLE SET search_path = pg_catalog, pg_temp AS $$
BEGIN
    IF reason IS NULL OR reason NOT IN ('deleted', 'redacted', 'gdpr', 'moderated') THEN
        RAISE invalid_parameter_value USING MESSAGE =
            format('the reason must be deleted, redacted, gdpr or moderated, not %L', reason);
    END IF;
END $$;

-- Whether a rule may cover a document of `surface` that has no tombstone. Called in every search,
-- so its plan must use the indexes even if it was made while the tables were small.
CREATE FUNCTION sightline.has_indirect_rules(surface text) RETURNS boolean
LANGUAGE plpgsql STABLE
SET search_path = pg_catalog, pg_temp SET enable_seqscan = off SET plan_cache_mode = force_generic_plan
AS $$
BEGIN
    RETURN EXISTS (
        WITH RECURSIVE related(name, is_ancestor) AS (
            SELECT has_indirect_rules.surface COLLATE "default", false
            UNION
            SELECT unnest(s.erase_with || s.aliases), true
            FROM related JOIN sightline.surface s USING (name)
        )
        SELECT FROM related
        WHERE (SELECT max(r.field) <> '' OR max(r.field) IS NOT NULL AND is_ancestor
               FROM sightline.erasure_rule r WHERE r.surface = related.name)
    );
END $$;

-- Raises if a rule on one of `surfaces` tests a column that is not in `columns`.
CREATE FUNCTION sightline.validate_rule_columns(surfaces text[], columns text[]) RETURNS void
LANGUAGE plpgsql STABLE SET search_path = pg_catalog, pg_temp AS $$
DECLARE
    missing text := (
        SELECT min(field) FROM sightline.erasure_rule
        WHERE surface = ANY(surfaces) AND field > '' AND field <> ALL(columns)
    );
BEGIN
    IF missing IS NOT NULL THEN
        RAISE invalid_parameter_value USING
            MESSAGE = format('erasures by filter test the column %L, which source no longer has', missing),
            HINT = 'Keep that column in source, or lift those erasures with restore_where.';
    END IF;
END $$;

-- Adds each tombstone that is missing, with its ledger entry and a task for dependent surfaces.
-- The arrays are parallel. If a concurrent `restore` misses one, the later of the two tasks deletes it.
CREATE FUNCTION sightline.add_tombstones(
    target text, request_time timestamptz,
    rule_ids uuid[], keys text[], parent_surfaces text[], parent_keys text[]
) RETURNS void LANGUAGE plpgsql SET search_path = pg_catalog, pg_temp AS $$
BEGIN
    WITH added AS (
        INSERT INTO sightline.tombstone (surface, key, rule_id, parent_surface, parent_key)
        SELECT DISTINCT ON (c.key, c.rule_id) target, c.key, c.rule_id, c.parent_surface, c.parent_key
        FROM unnest(rule_ids, keys, parent_surfaces, parent_keys) c(rule_id, key, parent_surface, parent_key)
        -- A longer key is never indexed, and would not fit in a B-tree entry.
        WHERE octet_length(c.key) <= 2000
          AND EXISTS (SELECT FROM sightline.erasure_rule r WHERE r.id = c.rule_id)
          AND c.rule_id <> ALL(ARRAY(
              SELECT t.rule_id FROM sightline.tombstone t WHERE t.surface = target AND t.key = c.key
              UNION ALL
              SELECT x.rule_id FROM sightline.erasure_exemption x WHERE x.surface = target AND x.key = c.key
          ))
        ORDER BY c.key, c.rule_id, c.parent_key NULLS FIRST
        RETURNING key, rule_id
    ), entries AS (
        INSERT INTO sightline.erasure (surface, key, reason, actor, correlation_id, requested_at, due_at, rule_id)
        SELECT target, added.key, r.reason, r.actor, r.correlation_id, request_time,
               request_time + s.erasure_deadline, r.id
        FROM added JOIN sightline.erasure_rule r ON r.id = added.rule_id
        JOIN sightline.surface s ON s.name = target
    )
    INSERT INTO sightline.erasure_task (rule_id, kind, surface, field, match_values, requested_at)
    SELECT rule_id, 'propagate', target, '', array_agg(key), request_time FROM added GROUP BY rule_id;
END $$;

-- The qualified name of the generated function that finds the rows of `surface` for a filter rule.
CREATE FUNCTION sightline.get_match_function_name(surface text) RETURNS text
LANGUAGE sql STABLE SET search_path = pg_catalog, pg_temp AS $$
    SELECT 'sightline.match_' || left(encode(sha256(convert_to(surface, 'UTF8')), 'hex'), 16)
$$;

-- Adds a filter rule's tombstones at once where no trigger can see its column change: see
-- `build_match_function` in postgres/erasure_sql.py. If `source` fails, the worker does it later.
CREATE FUNCTION sightline.add_unwatched_matches(rule sightline.erasure_rule) RETURNS void
LANGUAGE plpgsql SET search_path = pg_catalog, pg_temp AS $$
DECLARE
    surface_name text;
    match_function regproc;
    keys text[];
BEGIN
    FOREACH surface_name IN ARRAY rule.surface || (sightline.get_surface(rule.surface)).aliases LOOP
        match_function := to_regproc(sightline.get_match_function_name(surface_name));
        CONTINUE WHEN match_function IS NULL;
        BEGIN
            EXECUTE format('SELECT %s($1, $2)', match_function) INTO keys USING rule.field, ARRAY[rule.value];
        EXCEPTION WHEN OTHERS THEN
            keys := NULL;
        END;
        CONTINUE WHEN keys IS NULL;
        PERFORM sightline.add_tombstones(
            surface_name, rule.created_at, array_fill(rule.id, ARRAY[cardinality(keys)]), keys, NULL, NULL
        );
    END LOOP;
END $$;

-- Stores one rule and returns its id. It only inserts.
CREATE FUNCTION sightline.add_rule(target text, filter_name text, match_value text, erasure_reason text)
RETURNS uuid LANGUAGE plpgsql SECURITY DEFINER SET search_path = pg_catalog, pg_temp AS $$
DECLARE
    rule sightline.erasure_rule;
BEGIN
    PERFORM sightline.validate_reason(erasure_reason);
    IF filter_name IS NULL THEN
        SELECT '', sightline.canonical_key(target, match_value) INTO rule.field, rule.value;
    ELSE
        SELECT f.field, f.value INTO rule.field, rule.value
        FROM sightline.resolve_filter(target, filter_name, match_value) f;
    END IF;
    INSERT INTO sightline.erasure_rule (surface, field, value, reason)
    VALUES (target, rule.field, rule.value, erasure_reason) RETURNING * INTO rule;
    INSERT INTO sightline.tombstone (surface, key, rule_id)
    SELECT target, rule.value, rule.id WHERE filter_name IS NULL;
    -- An entry with no key stays open until the rule's documents in that surface are erased.
    WITH RECURSIVE reached(name) AS (
        SELECT target COLLATE "default"
        UNION
        SELECT s.name FROM sightline.surface s JOIN reached r ON r.name = ANY(s.erase_with || s.aliases)
    )
    INSERT INTO sightline.erasure (
        surface, key, filter, value, reason, actor, correlation_id, requested_at, due_at, rule_id
    )
    SELECT s.name, CASE WHEN s.name = target AND filter_name IS NULL THEN rule.value END,
           CASE WHEN s.name = target THEN filter_name END,
           CASE WHEN s.name = target AND filter_name IS NOT NULL THEN rule.value END,
           rule.reason, rule.actor, rule.correlation_id, rule.created_at,
           rule.created_at + s.erasure_deadline, rule.id
    FROM sightline.surface s JOIN reached USING (name)
    WHERE s.name = target OR s.definition ? 'enabled';
    INSERT INTO sightline.erasure_task (rule_id, kind, surface, field, match_values, requested_at)
    VALUES (rule.id, 'propagate', target, rule.field, ARRAY[rule.value], rule.created_at);
    IF filter_name IS NOT NULL THEN
        PERFORM sightline.add_unwatched_matches(rule);
    END IF;
    RETURN rule.id;
END $$;

-- Deletes the rules `rule_ids` or, if `is_exemption`, exempts one document and its dependents from
-- them. Returns the number of documents that lost a tombstone.
CREATE FUNCTION sightline.lift_rules(
    rule_ids uuid[], is_exemption boolean, target text, filter_name text, match_value text
) RETURNS bigint LANGUAGE plpgsql SET search_path = pg_catalog, pg_temp AS $$
DECLARE
    surface_names text[] := target || (sightline.get_surface(target)).aliases;
    document_count bigint;
    restore_time timestamptz := clock_timestamp();
BEGIN
    rule_ids := ARRAY(SELECT id FROM sightline.erasure_rule WHERE id = ANY(rule_ids) ORDER BY id FOR UPDATE);
    IF (SELECT count(DISTINCT reason) FROM sightline.erasure_rule WHERE id = ANY(rule_ids)) > 1 THEN
        RAISE invalid_parameter_value USING MESSAGE = format(
            'it was erased as %s: name the reason of the erasure to lift',
            (SELECT string_agg(DISTINCT reason, ' and as ') FROM sightline.erasure_rule WHERE id = ANY(rule_ids))
        );
    END IF;
    INSERT INTO sightline.erasure (
        surface, key, filter, value, reason, lifted_reason, rule_id, actor, correlation_id,
        requested_at, due_at, completed_at, scrubbed_at
    )
    SELECT target, CASE WHEN filter_name IS NULL THEN match_value END, filter_name,
           CASE WHEN filter_name IS NOT NULL THEN match_value END, 'restored', reason, id,
           nullif(current_setting('sightline.actor', true), ''),
           nullif(current_setting('sightline.correlation_id', true), ''),
           restore_time, restore_time, restore_time, restore_time
    FROM sightline.erasure_rule WHERE id = ANY(rule_ids);
    INSERT INTO sightline.erasure_exemption
    SELECT rule_id, surface_name, match_value FROM unnest(rule_ids) rule_id, unnest(surface_names) surface_name
    WHERE is_exemption ON CONFLICT DO NOTHING;
    WITH RECURSIVE selected AS (
        SELECT t.ctid AS row_id, t.surface, t.key, t.rule_id FROM sightline.tombstone t
        WHERE t.rule_id = ANY(rule_ids)
          AND (NOT is_exemption OR t.surface = ANY(surface_names) AND t.key = match_value)
        UNION
        SELECT t.ctid, t.surface, t.key, t.rule_id FROM selected p JOIN sightline.tombstone t
            ON (t.rule_id, t.parent_key, t.parent_surface) = (p.rule_id, p.key, p.surface)
        WHERE is_exemption
    ), lifted AS (
        DELETE FROM sightline.tombstone WHERE ctid = ANY(ARRAY(SELECT row_id FROM selected))
        RETURNING surface, key
    ), documents AS (
        SELECT surface, key, (row_number() OVER () - 1) / 100000 AS page FROM lifted GROUP BY surface, key
    ), changes AS (
        INSERT INTO sightline.outbox (surface, change, keys)
        SELECT surface, 'write', array_agg(key) FROM documents GROUP BY surface, page
    )
    SELECT count(*) INTO document_count FROM documents d JOIN sightline.surface s ON s.name = d.surface
    WHERE s.name = target OR s.definition ? 'enabled';
    DELETE FROM sightline.erasure_rule WHERE id = ANY(rule_ids) AND NOT is_exemption;
    INSERT INTO sightline.erasure_task (rule_id, kind, surface, field, match_values, requested_at)
    SELECT unnest(rule_ids), 'propagate', target, '', '{}', restore_time;
    RETURN document_count;
END $$;

-- These four are for the application. `install --grant ROLE` lets a role call them.

-- Returns 1, the number of rules stored.
CREATE OR REPLACE FUNCTION sightline.erase(surface text, key text, reason text) RETURNS bigint
LANGUAGE sql SECURITY DEFINER SET search_path = pg_catalog, pg_temp AS $$
    SELECT count(sightline.add_rule(surface, NULL, key, reason))
$$;

CREATE OR REPLACE FUNCTION sightline.erase_where(surface text, filter text, value text, reason text)
RETURNS bigint LANGUAGE sql SECURITY DEFINER SET search_path = pg_catalog, pg_temp AS $$
    SELECT count(sightline.add_rule(surface, coalesce(filter, ''), value, reason))
$$;

-- Removes one document's erasure that has `reason` or, with no `reason`, its own erasure.
CREATE FUNCTION sightline.restore(surface text, key text, reason text = NULL) RETURNS bigint
LANGUAGE plpgsql SECURITY DEFINER SET search_path = pg_catalog, pg_temp AS $$
DECLARE
    canonical text := sightline.canonical_key(surface, key);
    surface_names text[] := surface || (sightline.get_surface(surface)).aliases;
    by_key uuid[];
    by_filter uuid[];
    by_parent uuid[];
BEGIN
    PERFORM sightline.validate_reason(coalesce(reason, 'deleted'));
    SELECT array_agg(r.id) FILTER (WHERE t.parent_key IS NULL AND r.field = ''),
           array_agg(r.id) FILTER (WHERE t.parent_key IS NULL AND r.field <> ''),
           array_agg(r.id) FILTER (WHERE t.parent_key IS NOT NULL)
    INTO by_key, by_filter, by_parent
    FROM sightline.tombstone t JOIN sightline.erasure_rule r ON r.id = t.rule_id
    WHERE t.surface = ANY(surface_names) AND t.key = canonical AND r.reason = coalesce(restore.reason, r.reason);
    IF by_key IS NULL AND by_parent IS NOT NULL AND reason IS NULL THEN
        RETURN 0;
    END IF;
    RETURN sightline.lift_rules(coalesce(by_key, by_filter, by_parent), by_key IS NULL, surface, NULL, canonical);
END $$;

CREATE FUNCTION sightline.restore_where(surface text, filter text, value text, reason text = NULL)
RETURNS bigint LANGUAGE plpgsql SECURITY DEFINER SET search_path = pg_catalog, pg_temp AS $$
DECLARE
    surface_names text[] := surface || (sightline.get_surface(surface)).aliases;
    resolved record := sightline.resolve_filter(surface, filter, value);
BEGIN
    PERFORM sightline.validate_reason(coalesce(reason, 'deleted'));
    RETURN sightline.lift_rules(ARRAY(
        SELECT r.id FROM sightline.erasure_rule r
        WHERE r.surface = ANY(surface_names) AND r.field = resolved.field AND r.value = resolved.value
          AND r.reason = coalesce(restore_where.reason, r.reason)
    ), false, surface, filter, resolved.value);
END $$;

REVOKE ALL ON FUNCTION sightline.add_rule, sightline.restore, sightline.restore_where FROM PUBLIC;

-- Copies existing privileges: those on `erase` to the new functions, and those on
-- sightline.tombstone to the new tables.
DO $$
DECLARE
    statement text;
BEGIN
    FOR statement IN
        SELECT format('GRANT EXECUTE ON FUNCTION sightline.add_rule, sightline.restore, '
                      'sightline.restore_where TO %s', a.grantee::regrole)
        FROM pg_proc p, aclexplode(p.proacl) a
        WHERE p.oid = 'sightline.erase'::regproc AND a.grantee NOT IN (0, p.proowner)
        UNION ALL
        SELECT format('GRANT %s ON sightline.erasure_rule, sightline.erasure_exemption, '
                      'sightline.erasure_task TO %s', a.privilege_type, a.grantee::regrole)
        FROM pg_class c, aclexplode(c.relacl) a
        WHERE c.oid = 'sightline.tombstone'::regclass AND a.grantee NOT IN (0, c.relowner)
    LOOP
        EXECUTE statement;
    END LOOP;
END $$;
