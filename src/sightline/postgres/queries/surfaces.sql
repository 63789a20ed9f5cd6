-- The record of each surface that has ever been declared.

-- name: list_records
SELECT name, definition, erase_with, aliases, extract(epoch FROM erasure_deadline)::float8
FROM sightline.surface ORDER BY name

-- name: save_record
INSERT INTO sightline.surface (name, definition, erase_with, aliases, erasure_deadline)
VALUES (:name, :definition, :erase_with, :aliases, make_interval(secs => :erasure_seconds))
ON CONFLICT (name) DO UPDATE
SET definition = excluded.definition, erase_with = excluded.erase_with,
    aliases = excluded.aliases, erasure_deadline = excluded.erasure_deadline

-- name: replace_revisions
-- Also validates the rules' columns, so that a script from `install --sql` does so on its own
-- database.
UPDATE sightline.surface SET revision = gen_random_uuid()
RETURNING CASE WHEN definition ? 'has_source' AND name = ANY(:changed::text[]) THEN sightline.validate_rule_columns(
    name || aliases,
    ARRAY(SELECT jsonb_path_query(definition, '$.erasure_schema.filter_columns[*].name') #>> '{}')
) END

-- name: validate_rule_columns
SELECT sightline.validate_rule_columns(:surfaces::text[], :columns::text[])

-- name: convert_filter_rules
-- For a filter column that was renamed or changed type.
UPDATE sightline.erasure_rule
SET field = :new_field, value = sightline.convert_value(:name, :type_name, value)
WHERE surface = :name AND field = :old_field

-- name: convert_keys
-- For keys that were erased before the type of the surface's key was known.
WITH rules AS (
    UPDATE sightline.erasure_rule SET value = sightline.convert_value(:name, NULL, value)
    WHERE surface = :name AND field = '' RETURNING id, value
)
UPDATE sightline.tombstone SET key = rules.value FROM rules WHERE rule_id = rules.id AND surface = :name

-- name: replay_rules
-- Enqueues the existing rules on :surfaces, for a surface to which they now apply.
INSERT INTO sightline.erasure_task (rule_id, kind, surface, field, match_values, requested_at)
SELECT gen_random_uuid(), 'propagate', surface, field, array_agg(value), now()
FROM (
    SELECT *, row_number() OVER (PARTITION BY surface, field) / 5000 AS page FROM (
        SELECT surface, '', key FROM sightline.tombstone WHERE surface = ANY(:surfaces::text[])
        UNION
        SELECT surface, field, value FROM sightline.erasure_rule
        WHERE surface = ANY(:surfaces::text[]) AND field > ''
    ) matches(surface, field, value)
) numbered
GROUP BY surface, field, page

-- name: get_match_function
-- The name and the body of the function that `sightline.add_unwatched_matches` calls for a surface.
SELECT name, (SELECT prosrc FROM pg_proc WHERE oid = to_regproc(name))
FROM sightline.get_match_function_name(:surface) name

-- name: build_match_function_ddl
-- The function resolves the source's names with the installing session's search path.
SELECT format(
    'CREATE OR REPLACE FUNCTION %s(text, text[]) RETURNS text[] LANGUAGE plpgsql STABLE '
    'SET row_security = off SET search_path = %s, pg_temp AS %L',
    :name::text,
    (SELECT concat_ws(', ', 'pg_catalog', string_agg(quote_ident(s), ', ')) FROM unnest(current_schemas(false)) s),
    :body::text
)

-- name: build_grant_ddl
SELECT format(
    'GRANT USAGE ON SCHEMA sightline TO %1$I; '
    'GRANT EXECUTE ON FUNCTION sightline.add_rule, sightline.erase, sightline.erase_where, '
    'sightline.restore, sightline.restore_where, sightline.refusal TO %1$I',
    rolname
) FROM pg_roles WHERE rolname = :role

-- name: has_erasures
SELECT EXISTS (SELECT FROM sightline.tombstone WHERE surface = ANY(:surfaces::text[]))
    OR EXISTS (SELECT FROM sightline.erasure_rule WHERE surface = ANY(:surfaces::text[]))
