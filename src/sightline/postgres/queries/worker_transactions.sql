-- The checks around each transaction of a worker's tasks: see indexing/leased_database.py.

-- name: fence_transaction
-- Returns no row if the worker has expired, or if :is_leader and it has lost the lease. A physical
-- copy has the same rows, but another start time.
SELECT pg_backend_pid() FROM sightline.worker w, sightline.installation i
WHERE w.id = :worker_id::uuid AND (i.lease_owner = w.id OR NOT :is_leader::boolean)
  AND w.server_started_at = pg_postmaster_start_time() AND i.server_started_at = w.server_started_at

-- name: is_blocking
-- Whether a session waits for backend :pid to release a table or the schema lock. Advisory locks
-- with one key, as the schema lock is, have objsubid 1.
SELECT EXISTS (
    SELECT FROM pg_locks
    WHERE NOT granted AND (locktype = 'relation' OR locktype = 'advisory' AND objsubid = 1)
      AND CASE WHEN granted THEN false ELSE :pid::int = ANY(pg_blocking_pids(pid)) END
)
