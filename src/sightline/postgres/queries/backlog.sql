-- The work that is due, and the work that a caller waits for: see postgres/backlog.py.

-- name: poll_queues
-- The fields of `DueWork`. With empty queues its cost is independent of the number of surfaces.
-- Each recursion is a skip scan: it reads the first index entry of each surface.
SELECT EXISTS (SELECT FROM sightline.outbox),
       jobs.index_ids, jobs.urgent_index_ids, derivations.extract_ids, derivations.embed_ids,
       ARRAY(
           WITH RECURSIVE entries AS NOT MATERIALIZED (
               SELECT surface, retry_at FROM sightline.erasure WHERE completed_at IS NULL AND key IS NOT NULL
           ), heads AS (
               (SELECT * FROM entries ORDER BY 1, 2 LIMIT 1)
               UNION ALL
               SELECT e.* FROM heads h, LATERAL (SELECT * FROM entries WHERE surface > h.surface ORDER BY 1, 2 LIMIT 1) e
           )
           SELECT surface FROM heads WHERE retry_at <= now()
       ),
       ARRAY(
           WITH RECURSIVE tasks AS NOT MATERIALIZED (
               SELECT surface, retry_at FROM sightline.erasure_task WHERE kind = 'match'
           ), heads AS (
               (SELECT * FROM tasks ORDER BY 1, 2 LIMIT 1)
               UNION ALL
               SELECT t.* FROM heads h, LATERAL (SELECT * FROM tasks WHERE surface > h.surface ORDER BY 1, 2 LIMIT 1) t
           )
           SELECT surface FROM heads WHERE retry_at <= now()
       ),
       (SELECT min(retry_at) <= now() FROM sightline.erasure_task WHERE kind = 'propagate') IS TRUE,
       (SELECT min(due_at) FROM sightline.erasure WHERE completed_at IS NULL AND key IS NULL) IS NOT NULL,
       ARRAY(
           SELECT DISTINCT index_id FROM sightline.document_lock
           WHERE worker_id IS NULL AND check_at <= now() AND index_id IN (SELECT id FROM sightline.index)
       ),
       EXISTS ({fence}),
       (SELECT verification_requested_at FROM sightline.installation)
FROM (
    SELECT coalesce(array_agg(DISTINCT index_id), '{}'),
           coalesce(array_agg(DISTINCT index_id) FILTER (WHERE lane <> 'backfill'), '{}')
    FROM sightline.job WHERE run_after <= now() AND format = 1 AND NOT slow
      AND id NOT IN (SELECT unnest(job_ids) FROM sightline.document_lock WHERE worker_id <> :worker_id::uuid)
) jobs(index_ids, urgent_index_ids), (
    SELECT coalesce(array_agg(i.id) FILTER (WHERE k.kind = 'extract'), '{}'),
           coalesce(array_agg(i.id) FILTER (WHERE k.kind = 'embed'), '{}')
    FROM sightline.index i, unnest('{extract,embed}'::text[]) k(kind), LATERAL (
        SELECT FROM sightline.job
        WHERE slow AND index_id = i.id AND kind = k.kind AND run_after <= now() AND format = 1
          AND id NOT IN (SELECT unnest(job_ids) FROM sightline.document_lock WHERE worker_id <> :worker_id::uuid)
        ORDER BY lane, id LIMIT 1
    ) head
    WHERE EXISTS (SELECT FROM sightline.job WHERE slow)
) derivations(extract_ids, embed_ids)

-- name: has_queued_work
SELECT EXISTS (SELECT FROM sightline.outbox) OR EXISTS (SELECT FROM sightline.job)
    OR EXISTS (SELECT FROM sightline.erasure_task)
    OR EXISTS (SELECT FROM sightline.erasure WHERE completed_at IS NULL)

-- name: poll_catalog
-- The fields of `CatalogState`.
SELECT ARRAY(SELECT token || role FROM sightline.index ORDER BY id),
       EXISTS (SELECT FROM sightline.watch WHERE to_regclass(capture ->> 'table') IS NULL)

-- name: list_backlog
-- Changes and checks for late writes up to :cutoff, undeleted index files, backfills, rebuilds and
-- requested audits, each with the error of a job that keeps failing. A version that another
-- declaration is replacing is left out, since a migration may have broken its source.
SELECT NULL, NULL FROM sightline.document_lock
WHERE worker_id IS NULL AND check_at <= :cutoff AND index_id IN (SELECT id FROM sightline.index)
UNION ALL
SELECT NULL, NULL WHERE EXISTS (SELECT FROM sightline.outbox WHERE created_at <= :cutoff)
UNION ALL
SELECT NULL, NULL FROM sightline.installation
WHERE index_ids <> ARRAY(SELECT id FROM sightline.index ORDER BY id)
UNION ALL
SELECT i.surface, max(j.error) FILTER (WHERE j.attempts >= :attempts)
FROM sightline.index i LEFT JOIN sightline.job j ON j.index_id = i.id
LEFT JOIN sightline.audit a ON a.id = j.audit_id
WHERE i.role = 'building' OR (
    (a.kind IN ('full', 'asked') OR a.id IS NULL AND j.created_at <= :cutoff
     OR j.lane = 'backfill' AND a.id IS NULL AND (i.state <> 'ready' OR i.created_at > :cutoff))
    AND NOT EXISTS (
        SELECT FROM sightline.index next
        WHERE next.surface = i.surface AND next.role = 'building' AND next.layout <> i.layout
    )
)
GROUP BY i.surface, j.slow

-- name: get_lag
-- Whether a serving index of :surfaces lacks a change from before :cutoff, or else before now. An
-- index that a trigger writes has every change that a watch captured by key. A first backfill does
-- not count as a change.
WITH request AS (SELECT coalesce(:cutoff, now()) AS cutoff)
SELECT cutoff, EXISTS (
    SELECT FROM sightline.index i, LATERAL (SELECT i.layout ->> 'kept_on' IS NOT NULL) t(has_trigger)
    WHERE i.surface = ANY(:surfaces::text[]) AND i.role = 'serving' AND (
        EXISTS (
            SELECT FROM sightline.outbox o LEFT JOIN sightline.watch w ON w.id = o.watch_id
            WHERE coalesce(o.surface, w.surface) = i.surface AND o.created_at <= cutoff
              AND NOT (has_trigger AND w.id IS NOT NULL AND o.keys IS NOT NULL)
        ) OR EXISTS (
            SELECT FROM sightline.job j
            WHERE j.index_id = i.id AND j.created_at <= cutoff AND j.kind NOT IN ('audit', 'extract')
              AND CASE WHEN j.lane = 'backfill' THEN i.state = 'ready' AND NOT j.slow ELSE NOT has_trigger END
        )
    )
)
FROM request

-- name: has_erasure_progress
-- Whether an erasure up to :cutoff is pending and not failing. Far cheaper than `list_erasure_backlog`.
SELECT EXISTS (
    SELECT FROM sightline.erasure_task
    WHERE requested_at <= :cutoff AND retry_at <= :cutoff::timestamptz + interval '3 seconds'
    UNION ALL
    SELECT FROM sightline.erasure
    WHERE completed_at IS NULL AND key IS NOT NULL AND requested_at <= :cutoff
      AND retry_at <= :cutoff::timestamptz + interval '3 seconds'
)

-- name: list_erasure_backlog
-- An entry with no key waits for other entries, tasks and jobs, and fails when one of those does.
WITH failures(surface, rule_id, error) AS (
    SELECT surface, rule_id, 'its erasures keep failing; the log has the cause' FROM sightline.erasure
    WHERE completed_at IS NULL AND retry_at > :cutoff::timestamptz + interval '3 seconds'
    UNION
    SELECT surface, rule_id, 'its erasures keep failing: ' || error FROM sightline.erasure_task
    WHERE retry_at > :cutoff::timestamptz + interval '3 seconds'
), failed_jobs AS (
    SELECT i.surface, j.error FROM sightline.job j JOIN sightline.index i ON i.id = j.index_id
    WHERE j.attempts >= :attempts AND j.kind IN ('project', 'expand')
)
SELECT surface, CASE WHEN bool_and(error IS NOT NULL) THEN max(error) END
FROM (
    SELECT surface, CASE
        WHEN key IS NULL THEN (
            SELECT error FROM failures f WHERE f.rule_id = e.rule_id OR f.surface = e.surface
            UNION ALL SELECT error FROM failed_jobs j WHERE j.surface = e.surface LIMIT 1
        )
        WHEN retry_at > :cutoff::timestamptz + interval '3 seconds'
        THEN 'its erasures keep failing; the log has the cause'
    END
    FROM sightline.erasure e WHERE completed_at IS NULL AND requested_at <= :cutoff
    UNION ALL
    SELECT surface, CASE WHEN retry_at > :cutoff::timestamptz + interval '3 seconds'
                         THEN 'its erasures keep failing: ' || error END
    FROM sightline.erasure_task WHERE requested_at <= :cutoff
) backlog(surface, error)
GROUP BY surface
