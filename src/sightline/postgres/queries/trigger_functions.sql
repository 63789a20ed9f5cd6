-- The trigger functions, whose body is capture.sql, and their marker functions.

-- name: find_function
-- A restore can leave two copies of a watch's function. The one that the table's triggers call is
-- preferred. A copy that is invalid and belongs to another role is ignored.
SELECT w.id, w.tag, w.function_body, w.function_search_path, f.oid, f.pronamespace::regnamespace::text,
       coalesce(f.is_valid, false) AND to_regproc('sightline.watch_' || w.tag) IS NOT NULL,
       coalesce(f.can_write, true), coalesce(has_function_privilege('public', f.oid, 'EXECUTE'), false)
FROM sightline.watch w LEFT JOIN LATERAL (
    SELECT p.oid, p.pronamespace, can_write, is_valid
    FROM pg_proc p,
         CAST(has_schema_privilege(p.proowner, 'sightline', 'USAGE')
              AND has_table_privilege(p.proowner, 'sightline.outbox', 'INSERT') AS boolean) can_write,
         CAST(can_write AND p.prosecdef AND p.prosrc = w.function_body AS boolean) is_valid
    WHERE p.proname = ('sightline_capture_' || w.tag)::name AND p.pronargs = 0
      AND (is_valid OR pg_has_role(p.proowner, 'USAGE') OR p.pronamespace = 'sightline'::regnamespace)
    ORDER BY EXISTS (
        SELECT FROM pg_trigger WHERE tgrelid = to_regclass(w.capture ->> 'table') AND tgfoid = p.oid
    ) DESC, p.oid DESC LIMIT 1
) f ON true
WHERE w.id = :watch_id

-- name: get_search_path
-- A function that runs a source resolves types and operators with the installing session's search
-- path.
SELECT concat_ws(', ', 'pg_catalog', string_agg(quote_ident(s), ', '), 'pg_temp')
FROM unnest(current_schemas(false)) s WHERE :runs_source::boolean

-- name: build_function_ddl
-- SECURITY DEFINER, so that the application's roles need no privilege on the sightline schema.
SELECT format(
    'CREATE OR REPLACE FUNCTION %1$s RETURNS trigger LANGUAGE plpgsql SECURITY DEFINER '
    'SET search_path = %3$s SET jit = off AS %2$L; REVOKE ALL ON FUNCTION %1$s FROM PUBLIC; '
    'CREATE OR REPLACE FUNCTION sightline.%4$I() RETURNS boolean LANGUAGE sql RETURN true',
    :signature::text, :body::text, :search_path::text, 'watch_' || :tag::text
)

-- name: record_definition
UPDATE sightline.watch SET function_search_path = :search_path, function_body = (
    SELECT prosrc FROM pg_proc WHERE oid = to_regprocedure(:signature)
) WHERE id = :watch_id

-- name: list_functions
-- Every function of a watch, in any schema, with its tag. This works without the sightline schema.
SELECT format('%I.%I()', n.nspname, p.proname), substring(p.proname FROM '\d+_[0-9a-f]{8}$')
FROM pg_proc p JOIN pg_namespace n ON n.oid = p.pronamespace
WHERE p.pronargs = 0 AND (
    p.proname ~ '^sightline_capture_\d+_[0-9a-f]{8}$'
    OR n.nspname = 'sightline' AND p.proname ~ '^(watch_\d+_[0-9a-f]{8}|capture_\d+)$'
)
ORDER BY 1

-- name: list_stale_functions
-- The functions that this role may drop and no watch needs: those of unknown watches, and copies
-- besides the one that the watched table calls. An empty capture_<id> stays for earlier dumps.
SELECT format('%I.%I()', n.nspname, p.proname)
FROM pg_proc p JOIN pg_namespace n ON n.oid = p.pronamespace
LEFT JOIN sightline.watch w ON p.proname IN ('sightline_capture_' || w.tag, 'watch_' || w.tag)
WHERE (p.proname ~ '^sightline_capture_' OR p.proname ~ '^watch_' OR p.proname ~ '^capture_')
  AND p.pronargs = 0 AND pg_has_role(p.proowner, 'USAGE') AND has_schema_privilege(n.oid, 'USAGE')
  AND (
    p.proname ~ '^sightline_capture_\d+_[0-9a-f]{8}$' OR n.nspname = 'sightline' AND (
        p.proname ~ '^watch_\d+_[0-9a-f]{8}$' OR p.proname ~ '^capture_\d+$' AND strpos(p.prosrc, 'outbox') > 0
    )
  )
  AND (w.id IS NULL OR (
    SELECT bool_and(t.tgfoid <> p.oid) FROM pg_trigger t JOIN pg_proc called ON called.oid = t.tgfoid
    WHERE t.tgrelid = to_regclass(w.capture ->> 'table') AND called.proname = p.proname
  ))
ORDER BY 1

-- name: has_misplaced_functions
SELECT EXISTS (SELECT FROM sightline.list_misplaced_functions(:include_unused))

-- name: get_function_oid
SELECT to_regprocedure(:signature)::oid
