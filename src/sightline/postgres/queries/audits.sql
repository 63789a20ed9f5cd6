-- Audits, and the keys that they compare: see postgres/audits.py.

-- name: start_audit
WITH started AS (
    INSERT INTO sightline.audit (index_id, kind) VALUES (:index_id, :kind) RETURNING *
)
INSERT INTO sightline.job (index_id, lane, kind, audit_id)
SELECT index_id, 'backfill', 'audit', id FROM started
RETURNING audit_id

-- name: restart_full_audit
-- The job is replaced, so that a page which another worker is comparing is discarded.
WITH running AS (
    UPDATE sightline.audit SET listing = 0
    WHERE index_id = :index_id AND kind = 'full' AND finished_at IS NULL RETURNING id
), deleted AS (
    DELETE FROM sightline.job WHERE audit_id IN (TABLE running) RETURNING *
)
INSERT INTO sightline.job (index_id, lane, kind, audit_id, created_at)
SELECT index_id, lane, kind, audit_id, created_at FROM deleted
RETURNING audit_id

-- name: list_due_indexes
SELECT i.id FROM sightline.index i
WHERE i.role = 'serving' AND i.state = 'ready'
  AND i.created_at <= now() - make_interval(secs => :interval)
  AND NOT EXISTS (
    SELECT FROM sightline.audit WHERE index_id = i.id AND kind = :kind
      AND (finished_at IS NULL OR started_at > now() - make_interval(secs => :interval))
  )

-- name: list_late_write_indexes
SELECT i.id FROM sightline.index i, make_interval(secs => :write_timeout) timeout, LATERAL (
    SELECT coalesce(max(started_at), '-infinity'), bool_or(finished_at IS NULL)
    FROM sightline.audit WHERE index_id = i.id AND kind = 'overdue'
) latest(started_at, running)
WHERE i.role = 'serving' AND jsonb_path_exists(i.layout, '$.**.urls[*]')
  AND latest.started_at < now() - timeout AND running IS NOT TRUE AND EXISTS (
    SELECT FROM sightline.erasure WHERE surface = i.surface AND scrubbed_at IS NULL
      AND completed_at BETWEEN latest.started_at - timeout AND now() - timeout
  )

-- name: get_audit
-- The fields of `Audit`. An 'overdue' audit reaches back two intervals, so each erasure is checked twice.
SELECT a.id, a.kind, a.listing, coalesce(previous.version, 0),
       coalesce(previous.started_at - (a.started_at - previous.started_at) * (a.kind = 'overdue')::int, i.created_at),
       (a.started_at AT TIME ZONE 'UTC')::date - date '1970-01-01'
FROM sightline.audit a JOIN sightline.index i ON i.id = a.index_id
LEFT JOIN LATERAL (
    SELECT * FROM sightline.audit WHERE (index_id, kind) = (a.index_id, a.kind) AND id < a.id
    ORDER BY id DESC LIMIT 1
) previous ON true
WHERE a.id = :audit_id

-- name: record_progress
UPDATE sightline.audit
SET listing = :enumerator_index, compared = compared + :compared, missing = missing + :missing,
    stale = stale + :stale, orphaned = orphaned + :orphaned
WHERE id = :audit_id

-- name: finish_audit
UPDATE sightline.audit SET finished_at = clock_timestamp() WHERE id = :audit_id

-- name: fetch_results
SELECT i.surface, a.compared, a.missing, a.stale, a.orphaned
FROM sightline.audit a JOIN sightline.index i ON i.id = a.index_id
WHERE a.id = ANY(:audit_ids::int8[]) ORDER BY i.surface

-- name: prune_audits
DELETE FROM sightline.audit WHERE finished_at < now() - interval '15 days' AND kind <> 'validation'

-- name: fetch_tombstone_keys
-- This and the next query paginate as `fetch_keys` in receipts.sql does.
SELECT coalesce(array_agg(DISTINCT key ORDER BY key), '{}'),
       CASE WHEN count(*) = :page_size THEN max(key) END
FROM (
    SELECT key FROM sightline.tombstone
    WHERE surface = :surface AND key >= :after_key AND (key > :after_key OR :is_first_page)
    ORDER BY key LIMIT :page_size
) page

-- name: fetch_ledger_keys
SELECT coalesce(array_agg(DISTINCT key ORDER BY key), '{}'),
       CASE WHEN count(*) = :page_size THEN max(key) END
FROM (
    SELECT key FROM sightline.erasure
    WHERE surface = :surface AND key >= :after_key AND (key > :after_key OR :is_first_page)
      AND coalesce(completed_at >= :since, due_at < now())
    ORDER BY key LIMIT :page_size
) page

-- name: filter_pending_keys
-- A queued change that names no document may concern any key.
WITH queued AS (
    SELECT o.keys, o.keys IS NULL OR w.capture ->> 'documents' IS NOT NULL AS matches_all
    FROM sightline.outbox o LEFT JOIN sightline.watch w ON w.id = o.watch_id
    WHERE coalesce(o.surface, w.surface) = :surface
    UNION ALL
    SELECT keys, kind <> 'project' FROM sightline.job
    WHERE index_id = :index_id AND kind <> 'audit' AND NOT slow
    UNION ALL
    SELECT ARRAY[key], false FROM sightline.erasure WHERE surface = :surface AND completed_at IS NULL
)
SELECT candidate FROM unnest(:keys::text[]) candidate
WHERE EXISTS (SELECT FROM queued WHERE matches_all) OR candidate IN (SELECT unnest(keys) FROM queued)
