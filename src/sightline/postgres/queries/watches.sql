-- The watched tables and their triggers. trigger_functions.sql has the functions that they call.

-- name: list_watches
SELECT id, capture FROM sightline.watch WHERE surface = coalesce(:surface, surface) ORDER BY id

-- name: add_watch
-- After a structure-only load, the marker function's name gives the watch its previous id, so its
-- function and triggers keep their names.
INSERT INTO sightline.watch (id, tag, surface, capture) OVERRIDING SYSTEM VALUE
SELECT id, id || '_' || digest, :surface, :watch::jsonb
FROM sightline.compute_watch_digest(:surface, :watch::jsonb) digest, coalesce(
    (SELECT min(split_part(proname, '_', 2)::int) FROM pg_proc
     WHERE pronamespace = 'sightline'::regnamespace AND proname ~ ('^watch_\d+_' || digest || '$')
       AND split_part(proname, '_', 2) NOT IN (SELECT id::text FROM sightline.watch)),
    nextval('sightline.watch_id_seq')
) id
RETURNING id

-- name: update_watch
UPDATE sightline.watch
SET capture = :watch::jsonb, member_versions = sightline.get_member_versions(id, :watch::jsonb)
WHERE id = :watch_id

-- name: delete_watch
DELETE FROM sightline.watch WHERE id = :watch_id

-- name: list_members
-- Only a table's owner can enable a trigger ALWAYS or REPLICA. Where the function's owner owns the
-- table, a trigger in any other mode counts as missing: it is, or has been, disabled. This query locks
-- none of the tables, so a migration does not block the worker.
SELECT m.name, requires_always OR pg_has_role(c.relowner, 'USAGE'),
       (SELECT count(*) < 4 FROM pg_trigger t
        WHERE t.tgrelid = c.oid AND t.tgfoid = p.oid AND t.tgqual IS NULL
          AND (t.tgenabled = 'A' OR t.tgenabled = 'O' AND NOT requires_always)),
       c.relkind = 'r' AND requires_always AND NOT EXISTS (
           SELECT FROM pg_trigger t
           WHERE t.tgrelid = c.oid AND t.tgfoid = p.oid AND t.tgqual IS NOT NULL AND t.tgenabled = 'R'
       )
FROM sightline.list_members(:table) m JOIN pg_class c ON c.oid = m.table_oid
JOIN pg_proc p ON p.oid = :function_oid::oid,
     pg_has_role(p.proowner, c.relowner, 'USAGE') requires_always
ORDER BY m.name COLLATE "C"

-- name: list_autovacuumed_tables
-- The tables that autovacuum has locked, among :tables, their partitions and those with Sightline's
-- triggers.
SELECT DISTINCT l.relation::regclass::text
FROM pg_locks l JOIN pg_stat_activity a USING (pid)
WHERE l.mode = 'ShareUpdateExclusiveLock' AND a.usesysid IS NULL AND a.datname = current_database()
  AND has_table_privilege(l.relation, 'UPDATE, DELETE, TRUNCATE')  -- which LOCK requires
  AND (
    coalesce(pg_partition_root(l.relation), l.relation) IN (
        SELECT coalesce(pg_partition_root(to_regclass(name)), to_regclass(name))
        FROM unnest(:tables::text[]) name
    )
    OR l.relation IN (SELECT tgrelid FROM pg_trigger WHERE starts_with(tgname, 'sightline_'))
  )

-- name: find_foreign_child
WITH RECURSIVE descendant(oid) AS (
    SELECT to_regclass(:table)::oid
    UNION
    SELECT inhrelid FROM pg_inherits JOIN descendant ON inhparent = descendant.oid
)
SELECT oid::regclass::text FROM descendant JOIN pg_class USING (oid) WHERE relkind = 'f' LIMIT 1

-- name: has_table
SELECT EXISTS (SELECT FROM sightline.list_members(:table))

-- name: has_changed_members
SELECT EXISTS (
    SELECT FROM jsonb_each(member_versions) recorded
    FULL JOIN jsonb_each(sightline.get_member_versions(id, capture)) latest USING (key)
    WHERE recorded.value -> 'identity' IS DISTINCT FROM latest.value -> 'identity'
)
FROM sightline.watch WHERE id = :watch_id

-- name: list_outdated_watches
SELECT id FROM sightline.watch WHERE member_versions <> sightline.get_member_versions(id, capture)

-- name: record_member_versions
-- One statement, so that a script from `install --sql` compares the database that it runs on.
-- A new partition that was never written needs no resync. A rewrite needs one only together with
-- an altered column, as in ALTER COLUMN ... USING.
WITH compared AS MATERIALIZED (
    SELECT id, member_versions AS recorded, sightline.get_member_versions(id, capture) AS latest
    FROM sightline.watch WHERE id = :watch_id
), saved AS (
    UPDATE sightline.watch w SET member_versions = latest,
        members = ARRAY(SELECT name FROM jsonb_object_keys(latest) name ORDER BY name COLLATE "C")
    FROM compared WHERE w.id = compared.id
)
INSERT INTO sightline.outbox (watch_id, change)
SELECT id, 'resync' FROM compared WHERE EXISTS (
    SELECT FROM jsonb_each(recorded) r(name, version) FULL JOIN jsonb_each(latest) l(name, version) USING (name)
    WHERE CASE WHEN r.version IS NULL AND recorded <> '{}' THEN pg_relation_size(to_regclass(name)) > 0
          ELSE r.version - 'file' IS DISTINCT FROM l.version - 'file'
           AND r.version - 'attributes' IS DISTINCT FROM l.version - 'attributes' END
)

-- name: resync_watch
INSERT INTO sightline.outbox (watch_id, change) VALUES (:watch_id, 'resync')

-- name: resync_if_subscribed
INSERT INTO sightline.outbox (watch_id, change)
SELECT :watch_id::int, 'resync' FROM pg_subscription_rel
WHERE srrelid = to_regclass(:table) OR srrelid IN (SELECT relid FROM pg_partition_ancestors(to_regclass(:table)))
LIMIT 1

-- name: list_stale_triggers
-- Sightline's triggers on tables that are not members of their watch. They are retained while the
-- watched table is missing, since it may be moved back. The last column is the watch whose function
-- this role could drop, and the trigger with it.
SELECT t.tgname, format('%I.%I', n.nspname, c.relname), pg_has_role(c.relowner, 'USAGE'),
       CASE WHEN p.proname = 'sightline_capture_' || w.tag AND pg_has_role(p.proowner, 'USAGE') THEN w.id END
FROM pg_trigger t JOIN pg_proc p ON p.oid = t.tgfoid
JOIN pg_class c ON c.oid = t.tgrelid JOIN pg_namespace n ON n.oid = c.relnamespace
LEFT JOIN sightline.watch w ON w.id::text = split_part(t.tgname, '_', 2)
WHERE t.tgname ~ '^sightline_\d+_[a-z]+$' AND p.proname ~ '^(sightline_)?capture_\d+'
  AND CASE WHEN w.id IS NULL THEN true ELSE (
      SELECT NOT bool_or(table_oid = c.oid) FROM sightline.list_members(w.capture ->> 'table')
  ) END
ORDER BY 2, 1

-- name: is_restore_running
SELECT EXISTS (
    SELECT FROM pg_stat_activity WHERE datname = current_database() AND application_name = 'pg_restore'
)

-- name: clear_alert
UPDATE sightline.watch SET broken_at = NULL WHERE id = :watch_id AND broken_at IS NOT NULL
