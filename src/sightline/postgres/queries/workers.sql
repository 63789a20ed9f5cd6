-- The running workers: see postgres/workers.py.

-- name: register_worker
INSERT INTO sightline.worker (id, location, pid_namespace, pid)
VALUES (:worker_id::uuid, :location, :pid_namespace, :pid)
ON CONFLICT (id) DO NOTHING

-- name: renew_worker
UPDATE sightline.worker SET renewed_at = clock_timestamp(), server_started_at = DEFAULT
WHERE id = :worker_id::uuid RETURNING server_started_at

-- name: delete_worker
DELETE FROM sightline.worker WHERE id = :worker_id::uuid

-- name: list_pids
SELECT pid FROM sightline.worker WHERE pid_namespace = :pid_namespace

-- name: expire_workers
-- A worker's transaction locks its row, and may still record the result of a write. The lease goes
-- with its owner, unless it guards the embedded indexes.
WITH expired AS (
    DELETE FROM sightline.worker WHERE id IN (
        SELECT w.id FROM sightline.worker w, sightline.installation i
        WHERE w.id <> :worker_id::uuid AND (
            w.renewed_at < now() - make_interval(secs => :timeout)
            OR w.pid_namespace = :pid_namespace AND w.pid = ANY(:exited_pids::int[])
            OR w.id = i.lease_owner AND i.lease_directory_id = :locked_directory_id
        )
        FOR UPDATE OF w SKIP LOCKED
    )
    RETURNING id, location, pid
), released AS (
    UPDATE sightline.installation SET (lease_owner, lease_directory_id, lease_renewed_at) = (NULL, NULL, NULL)
    WHERE lease_owner IN (SELECT id FROM expired) AND NOT :uses_directory::boolean
)
SELECT location, pid FROM expired

-- name: list_workers
-- The fields of `WorkerStatus`.
SELECT w.location, w.pid, w.id IS NOT DISTINCT FROM i.lease_owner,
       extract(epoch FROM clock_timestamp() - w.started_at)::float8,
       extract(epoch FROM clock_timestamp() - w.renewed_at)::float8,
       (SELECT coalesce(sum(cardinality(keys)), 0) FROM sightline.document_lock WHERE worker_id = w.id)
FROM sightline.worker w, sightline.installation i
WHERE w.renewed_at >= now() - make_interval(secs => :timeout)
ORDER BY w.started_at
