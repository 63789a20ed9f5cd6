-- The job queue, and the dispatcher that fills it from the outbox: see postgres/job_queue.py.
-- `slow` is true for derivation jobs, and `strikes` counts the failures that a row caused.

-- name: dispatch_outbox
-- Moves changes from the outbox into jobs in one statement, so a change is always in one or the
-- other. Rows commit out of order, so they are deleted as they are read, with no high-water mark.
-- Returns the indexes that need a resync.
WITH oldest AS (
    SELECT ctid AS row_id, created_at, coalesce(pg_column_size(keys), 0) AS bytes
    FROM sightline.outbox
    ORDER BY created_at LIMIT 20000 FOR UPDATE SKIP LOCKED
), changes AS (
    DELETE FROM sightline.outbox WHERE ctid = ANY(ARRAY(
        SELECT row_id FROM (
            SELECT row_id, sum(bytes) OVER (ORDER BY created_at, row_id) - bytes AS preceding_bytes FROM oldest
        ) sized
        WHERE preceding_bytes < 4000000
    ))
    RETURNING *
), routed AS (
    SELECT i.id AS index_id, changes.*, w.capture ->> 'documents' IS NOT NULL AS via_parent,
           -- A change that the full-text trigger skipped goes in the lane that `get_lag` waits for.
           changes.surface IS NOT NULL AND i.layout ->> 'kept_on' IS NOT NULL AS skipped_by_trigger
    FROM changes
    LEFT JOIN sightline.watch w ON w.id = changes.watch_id
    JOIN sightline.index i ON i.surface = coalesce(changes.surface, w.surface) AND i.role <> 'retired'
), merged AS (
    SELECT index_id, CASE WHEN via_parent THEN watch_id END AS watch_id, key COLLATE "C",
           CASE WHEN skipped_by_trigger THEN 'backfill' WHEN bool_or(change = 'delete') THEN 'erase'
                ELSE 'project' END AS lane,
           min(created_at) AS created_at,
           (array_agg(jsonb_build_array(actor, correlation_id) ORDER BY created_at DESC)
            FILTER (WHERE coalesce(actor, correlation_id) IS NOT NULL))[1] AS origin
    FROM routed, unnest(keys) key
    WHERE key IS NOT NULL
    GROUP BY 1, 2, 3, skipped_by_trigger
), batches AS (
    INSERT INTO sightline.job (index_id, lane, kind, watch_id, keys, created_at, origins)
    SELECT index_id, lane::sightline.lane,
           CASE WHEN watch_id IS NULL THEN 'project' ELSE 'expand' END,
           watch_id, array_agg(key), min(created_at),
           jsonb_object_agg(key, origin) FILTER (WHERE origin IS NOT NULL)
    FROM (
        SELECT *, (row_number() OVER (PARTITION BY index_id, watch_id, lane) - 1) / :batch_size AS page
        FROM merged
    ) numbered
    GROUP BY index_id, watch_id, lane, page
), alerts AS (
    UPDATE sightline.watch SET broken_at = now()
    WHERE broken_at IS NULL AND id IN (SELECT watch_id FROM changes WHERE change = 'broken')
)
SELECT index_id, min(created_at) FROM routed WHERE keys IS NULL GROUP BY index_id

-- name: enqueue_resync
-- A scan that has not started will read every change. One that has started is left to finish, or a
-- steady stream of requests would restart it indefinitely. One that is locked is starting.
INSERT INTO sightline.job (index_id, lane, kind, created_at)
SELECT id, 'backfill', 'scan', :created_at FROM sightline.index i
WHERE id = :index_id AND NOT EXISTS (
    SELECT FROM sightline.job WHERE index_id = i.id AND kind = 'scan' AND since_version IS NULL
    FOR KEY SHARE SKIP LOCKED
)

-- name: fetch_next_jobs
-- The most urgent job, and the similar jobs with no failures that fit in the same batch.
WITH head AS (
    SELECT * FROM sightline.job
    WHERE run_after <= now() AND format = 1 AND index_id = ANY(:index_ids::int[])
      AND lane >= :first_lane AND NOT slow AND id <> ALL(:claimed_ids::int8[])
    ORDER BY lane, id LIMIT 1
), similar_jobs AS (
    SELECT j.id, cardinality(j.keys) AS key_count FROM sightline.job j, head
    WHERE head.kind = 'project' AND head.lane <> 'backfill' AND head.attempts + head.strikes = 0
      AND NOT j.slow AND (j.index_id, j.lane, j.kind, j.format, j.attempts + j.strikes)
        = (head.index_id, head.lane, head.kind, head.format, 0)
      AND j.id <> ALL(:claimed_ids::int8[])
    ORDER BY j.id LIMIT 100
)
SELECT index_id, lane::text, kind, created_at, keys, origins, watch_id, after_key, since_version,
       audit_id, attempts, strikes, ARRAY[id]
FROM sightline.job WHERE id = ANY(ARRAY(
    SELECT id FROM head
    UNION ALL
    SELECT id FROM (SELECT id, sum(key_count) OVER (ORDER BY id) AS total FROM similar_jobs) sized
    WHERE total <= :batch_size
))
ORDER BY id

-- name: fetch_following_job
SELECT index_id, lane::text, kind, created_at, keys, origins, watch_id, after_key, since_version,
       audit_id, attempts, strikes, ARRAY[id]
FROM sightline.job
WHERE lane = :lane AND id > :job_id AND index_id = :index_id
  AND run_after <= now() AND format = 1 AND NOT slow AND id <> ALL(:claimed_ids::int8[])
ORDER BY id LIMIT 1

-- name: fetch_live_changes
SELECT index_id, lane::text, kind, created_at, keys, origins, watch_id, after_key, since_version,
       audit_id, attempts, strikes, ARRAY[id]
FROM sightline.job
WHERE index_id = :index_id AND kind = 'project' AND lane <> 'backfill' AND format = 1
ORDER BY id

-- name: fetch_next_derivation_job
SELECT index_id, lane::text, kind, created_at, keys, origins, watch_id, after_key, since_version,
       audit_id, attempts, strikes, ARRAY[id]
FROM unnest(:index_ids::int[]) candidate(version_id), LATERAL (
    SELECT * FROM sightline.job
    WHERE slow AND index_id = version_id AND kind = :kind AND run_after <= now() AND format = 1
      AND id <> ALL(:claimed_ids::int8[])
    ORDER BY lane, id LIMIT 1
) j
ORDER BY j.lane, j.id LIMIT 1

-- name: delete_jobs
DELETE FROM sightline.job WHERE id = ANY(:job_ids::int8[]) RETURNING true

-- name: set_keys
UPDATE sightline.job SET keys = :keys, origins = :origins, created_at = :created_at
WHERE id = :job_id RETURNING true

-- name: defer_jobs
UPDATE sightline.job SET run_after = clock_timestamp() + make_interval(secs => :delay)
WHERE id = ANY(:job_ids::int8[])

-- name: has_earlier_pages
SELECT EXISTS (
    SELECT FROM sightline.job
    WHERE lane = :lane AND index_id = :index_id AND kind = 'project' AND created_at <= :created_at
      AND format = 1 AND attempts + strikes = 0
)

-- name: enqueue_job
INSERT INTO sightline.job (
    index_id, lane, kind, keys, watch_id, after_key, since_version,
    attempts, strikes, created_at, origins, audit_id, error, run_after
) VALUES (
    :index_id, :lane, :kind, :keys, :watch_id, :after_key, :since_version,
    :attempts, :row_failure_count, :created_at, :origins, :audit_id, :error,
    clock_timestamp() + make_interval(secs => :delay)
)

-- name: enqueue_expansion
-- {documents} is the watch's own query. Only its first page keeps the parent's lane, so that a
-- parent with a million documents does not delay other changes.
INSERT INTO sightline.job (index_id, lane, kind, keys, created_at)
SELECT :index_id, CASE WHEN page = 0 THEN :lane::sightline.lane ELSE 'backfill' END, 'project',
       array_agg(key), :created_at
FROM (
    SELECT key, (row_number() OVER () - 1) / :batch_size AS page FROM ({documents}) expanded
    WHERE key IS NOT NULL
) numbered
GROUP BY page

-- name: postpone_index_jobs
-- `list_backlog` waits for a building version and reads errors from jobs, so a building version
-- with no job gets an empty one.
WITH placeholder AS (
    INSERT INTO sightline.job (index_id, lane, kind, keys)
    SELECT id, 'backfill', 'project', '{}' FROM sightline.index i
    WHERE id = :index_id AND role = 'building'
      AND NOT EXISTS (SELECT FROM sightline.job WHERE index_id = i.id AND NOT slow)
)
UPDATE sightline.job
SET attempts = attempts + 1, error = :error,
    run_after = now() + make_interval(secs => least(5, 0.1 * 2 ^ least(attempts, 10)))
WHERE index_id = :index_id AND run_after <= now() AND NOT slow

-- name: resume_index_jobs
-- Only jobs with no failed attempts are merged, and an outage leaves one job for each change.
UPDATE sightline.job SET attempts = 0, error = NULL, run_after = now()
WHERE index_id = :index_id AND attempts > 0 AND NOT slow

-- name: retry_failed_jobs
WITH resumed AS (
    UPDATE sightline.job SET run_after = now(), attempts = 0, error = NULL WHERE id IN (
        SELECT id FROM sightline.job WHERE attempts > 0 FOR UPDATE SKIP LOCKED
    )
), requeued AS (
    INSERT INTO sightline.job (index_id, lane, kind, keys)
    SELECT index_id, 'backfill', 'project', array_agg(key)
    FROM (
        SELECT index_id, key, row_number() OVER (PARTITION BY index_id) / :batch_size AS page
        FROM sightline.receipt
        WHERE state = 'quarantined' AND index_id IN (SELECT id FROM sightline.index WHERE role <> 'retired')
          AND octet_length(key) <= :max_key_bytes
    ) numbered
    GROUP BY index_id, page
)
SELECT now()

-- name: record_job_metrics
UPDATE sightline.index
SET batches = batches + 1, failures = failures + :failed::int,
    receipt_lag = coalesce(clock_timestamp() - :changed_at, receipt_lag)
WHERE id = :index_id
