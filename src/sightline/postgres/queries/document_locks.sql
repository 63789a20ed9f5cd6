-- Locks on documents, which outlast a transaction: see postgres/document_locks.py.

-- name: lock_surface
SELECT pg_advisory_xact_lock(hashtext('sightline.document_lock'), hashtext(:surface))

-- name: list_claimed_jobs
SELECT ARRAY(SELECT unnest(job_ids) FROM sightline.document_lock WHERE worker_id <> :worker_id::uuid)

-- name: filter_locked_keys
-- The IN list is hashed once, and is not read at all if no other worker has a lock.
SELECT key FROM (
    SELECT unnest(keys) FROM sightline.document_lock
    WHERE index_id = ANY(:index_ids::int[]) AND worker_id <> :worker_id::uuid
) locked(key)
WHERE (key IN (SELECT unnest(:keys::text[]))) IS TRUE

-- name: list_locked_keys
SELECT DISTINCT unnest(keys) FROM sightline.document_lock
WHERE index_id = :index_id AND worker_id <> :worker_id::uuid

-- name: insert_lock
INSERT INTO sightline.document_lock (worker_id, index_id, job_ids, keys)
VALUES (:worker_id::uuid, :index_id, :job_ids::int8[], :keys::text[])
RETURNING id::text

-- name: delete_locks
DELETE FROM sightline.document_lock WHERE id = ANY(:lock_ids::uuid[])

-- name: abandon_locks
-- Their worker has stopped sending, so only a request that is already in transit can arrive.
UPDATE sightline.document_lock
SET worker_id = NULL, active_at = now(), check_at = now(), expires_at = now() + interval '1 hour'
WHERE id = ANY(:lock_ids::uuid[])

-- name: abandon_leftover_locks
UPDATE sightline.document_lock SET worker_id = NULL
WHERE worker_id = :worker_id::uuid AND index_id = ANY(:index_ids::int[]) AND keys <> '{}'

-- name: fetch_due_locks
-- The fields of `AbandonedLock`.
SELECT id::text, index_id, keys, created_at, check_at FROM sightline.document_lock
WHERE worker_id IS NULL AND index_id = ANY(:index_ids::int[]) AND check_at <= now()
ORDER BY check_at LIMIT :limit

-- name: get_oldest_abandoned_time
SELECT min(created_at) FROM sightline.document_lock WHERE worker_id IS NULL AND index_id = :index_id

-- name: schedule_check
-- A changed `check_at` means that another worker has checked it, or has asked for a new check.
WITH expired AS (
    DELETE FROM sightline.document_lock
    WHERE id = :lock_id::uuid AND check_at = :check_at AND (expires_at < now() OR keys = '{}')
)
UPDATE sightline.document_lock SET check_at = now() + greatest(now() - active_at, interval '1 second')
WHERE id = :lock_id::uuid AND check_at = :check_at AND expires_at >= now() AND keys <> '{}'

-- name: postpone_check
UPDATE sightline.document_lock SET check_at = now() + interval '5 seconds' WHERE id = :lock_id::uuid

-- name: request_checks
UPDATE sightline.document_lock SET check_at = now() WHERE id IN (
    SELECT id FROM sightline.document_lock WHERE worker_id IS NULL FOR UPDATE SKIP LOCKED
)

-- name: prune_locks
-- Deletes the abandoned locks of removed indexes, and the claims on finished jobs that lock no key.
DELETE FROM sightline.document_lock WHERE id IN (
    SELECT id FROM sightline.document_lock l
    WHERE worker_id IS NULL AND index_id NOT IN (SELECT id FROM sightline.index)
       OR keys = '{}' AND NOT EXISTS (SELECT FROM sightline.job WHERE id = ANY(l.job_ids))
    FOR UPDATE SKIP LOCKED
)

-- name: has_lock_on_removed_index
SELECT EXISTS (
    SELECT FROM sightline.document_lock l JOIN sightline.worker w ON w.id = l.worker_id
    WHERE l.index_id NOT IN (SELECT id FROM sightline.index) AND l.keys <> '{}'
      AND w.id IS DISTINCT FROM :worker_id::uuid AND w.renewed_at >= now() - make_interval(secs => :timeout)
)

-- name: is_commit_pending
-- After a restart, Postgres may have been restored from a backup, with the locks of that time.
SELECT position >= :commit_sequence OR position_recorded_at >= pg_postmaster_start_time() AND EXISTS (
    SELECT FROM sightline.document_lock WHERE index_id = i.id AND worker_id <> :worker_id::uuid
)
FROM sightline.index i WHERE id = :index_id
