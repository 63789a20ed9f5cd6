-- Creating, migrating and dropping the sightline schema: see schema.py.

-- name: lock_exclusive
-- Waits without a lock timeout for running batches. The application's writes would queue behind any
-- later lock wait, so those time out before Postgres checks for a deadlock.
SET LOCAL lock_timeout = 0;
SELECT pg_advisory_xact_lock(hashtextextended('sightline.schema', 0));
SET LOCAL lock_timeout = '500ms';

-- name: lock_shared
SELECT pg_advisory_xact_lock_shared(hashtextextended('sightline.schema', 0))

-- name: has_namespace
SELECT to_regnamespace('sightline') IS NOT NULL

-- name: is_installed
SELECT to_regclass('sightline.migration') IS NOT NULL

-- name: get_version
-- A structure-only load has no history, so the version is also the default of the history's column.
-- A structure with no such default is at version 5, the first that was released.
SELECT greatest(
    (SELECT max(version) FROM sightline.migration),
    (SELECT pg_get_expr(adbin, 0)::int FROM pg_attrdef
     WHERE adrelid = 'sightline.migration'::regclass AND adnum = 1),
    CASE WHEN to_regclass('sightline.fts_entry') IS NULL THEN 0 ELSE 5 END
)

-- name: is_seeded
SELECT EXISTS (SELECT FROM sightline.installation) AND EXISTS (SELECT FROM sightline.migration)

-- name: seed_history
INSERT INTO sightline.migration (version) SELECT generate_series(1, :version::int) ON CONFLICT DO NOTHING

-- name: seed_installation
-- The triggers in the structure have written outbox rows for watches that have no row. New watches
-- take ids above theirs.
DO $$
BEGIN
    IF NOT EXISTS (SELECT FROM sightline.installation) THEN
        INSERT INTO sightline.installation DEFAULT VALUES;
    END IF;
    IF NOT EXISTS (SELECT FROM sightline.watch) THEN
        DELETE FROM sightline.outbox;
        EXECUTE format('ALTER SEQUENCE sightline.watch_id_seq RESTART WITH %s', (
            SELECT coalesce(max(split_part(proname, '_', 2)::int), 0) + 1 FROM pg_proc
            WHERE pronamespace = 'sightline'::regnamespace AND proname ~ '^watch_\d+_[0-9a-f]{8}$'
        ));
    END IF;
END $$

-- name: drop_engine_tables
-- The tables of postgres_fts and pgvector, once no index is recorded.
DO $$
DECLARE
    engine_table regclass;
BEGIN
    IF NOT EXISTS (SELECT FROM sightline.index) THEN
        FOR engine_table IN
            SELECT oid FROM pg_class WHERE relnamespace = 'sightline'::regnamespace AND relkind = 'r'
              AND relname ~ '^sightline_[a-z0-9_]+_[0-9a-f]{24}_(fts|vectors)$'
        LOOP
            EXECUTE format('DROP TABLE %s', engine_table);
        END LOOP;
    END IF;
END $$

-- name: create_history
CREATE TABLE sightline.migration (
    version integer PRIMARY KEY,
    applied_at timestamptz NOT NULL DEFAULT now()
)

-- name: record_migration
INSERT INTO sightline.migration (version) VALUES (:version)

-- name: delete_indexes
DELETE FROM sightline.fts_index;
DELETE FROM sightline.index;

-- name: list_objects
-- Each object in the sightline schema: its kind as DROP names it, its bare name and its qualified name.
SELECT CASE o.type WHEN 'composite type' THEN 'TYPE' ELSE upper(o.type) END,
       coalesce(o.name, (SELECT proname FROM pg_proc WHERE oid = d.objid)), o.identity
FROM pg_depend d, pg_identify_object(d.classid, d.objid, 0) o
WHERE d.refclassid = 'pg_namespace'::regclass AND d.refobjid = 'sightline'::regnamespace
  AND d.deptype = 'n'
ORDER BY d.objid DESC

-- name: is_namespace_empty
SELECT NOT EXISTS (
    SELECT FROM pg_depend
    WHERE refclassid = 'pg_namespace'::regclass AND refobjid = 'sightline'::regnamespace
      AND deptype = 'n'
)
