-- The queries of `status` and of the progress bar.

-- name: get_transaction_time
SELECT now()

-- name: list_backfill_progress
SELECT surface, scanned, greatest(estimated, scanned) FROM sightline.index i
WHERE EXISTS (SELECT FROM sightline.job WHERE index_id = i.id AND kind = 'scan')
ORDER BY surface

-- name: list_surface_statuses
SELECT i.surface, i.state, receipts.indexed,
       coalesce(pending.keys, 0),
       coalesce(extract(epoch FROM now() - pending.oldest_at), 0)::float8,
       extract(epoch FROM i.receipt_lag)::float8, i.batches, i.failures,
       coalesce(audited.compared, 0)::int8, coalesce(audited.mismatched, 0)::int8,
       receipts.quarantined, receipts.refused, i.version,
       (SELECT version FROM sightline.index WHERE surface = i.surface AND role = 'building'),
       (SELECT version FROM sightline.index WHERE surface = i.surface AND role = 'retired')
FROM sightline.index i, LATERAL (
    SELECT count(*) FILTER (WHERE state = 'indexed'), count(*) FILTER (WHERE state = 'quarantined'),
           count(cause) FILTER (WHERE state = 'indexed')
    FROM sightline.receipt WHERE index_id = i.id
) receipts(indexed, quarantined, refused), LATERAL (
    -- Backfill and extraction jobs count as pending, but their age does not count as lag.
    SELECT sum(greatest(cardinality(keys), 1)), min(created_at) FILTER (WHERE counts_as_lag) FROM (
        SELECT keys, created_at, lane <> 'backfill' AND kind <> 'extract' FROM sightline.job
        WHERE index_id = i.id AND kind <> 'audit'
        UNION ALL
        SELECT keys, created_at, true
        FROM sightline.outbox o LEFT JOIN sightline.watch w ON w.id = o.watch_id
        WHERE coalesce(o.surface, w.surface) = i.surface
    ) changes(keys, created_at, counts_as_lag)
) pending(keys, oldest_at), LATERAL (
    SELECT sum(compared), sum(missing + stale + orphaned) FROM sightline.audit
    WHERE index_id = i.id AND kind <> 'rollback' AND started_at > now() - interval '1 day'
) audited(compared, mismatched)
WHERE i.role = 'serving'
ORDER BY i.surface

-- name: list_queued_builds
-- Surfaces with an unfinished backfill, rebuild, rollback or scrub, and the seconds since a job
-- was last queued for it.
SELECT i.surface, extract(epoch FROM now() - max(greatest(i.created_at, queued.latest)))::float8
FROM sightline.index i, LATERAL (
    SELECT max(run_after), bool_or(kind <> 'audit')
    FROM sightline.job WHERE index_id = i.id AND lane = 'backfill'
) queued(latest, backfilling)
WHERE i.role = 'building' OR (i.role = 'serving' AND (i.state <> 'ready' OR queued.backfilling))
GROUP BY 1 ORDER BY 1

-- name: list_job_errors
SELECT i.surface, max(j.error) FROM sightline.job j JOIN sightline.index i ON i.id = j.index_id
WHERE j.attempts >= :min_attempts GROUP BY 1 ORDER BY 1

-- name: list_rebuild_failures
SELECT name, rebuild_failure FROM sightline.surface WHERE rebuild_failure IS NOT NULL ORDER BY 1

-- name: summarize_erasures
SELECT * FROM (
    SELECT count(*), count(*) FILTER (WHERE due_at < now())
    FROM sightline.erasure WHERE completed_at IS NULL
) pending, (
    SELECT count(*), count(*) FILTER (WHERE completed_at > due_at), coalesce(percentile_disc(0.99)
           WITHIN GROUP (ORDER BY extract(epoch FROM completed_at - requested_at)), 0)::float8
    FROM sightline.erasure WHERE requested_at > now() - interval '1 day' AND completed_at IS NOT NULL
      AND reason <> 'restored'
) completed, (
    SELECT count(*), coalesce(extract(epoch FROM now() - min(requested_at)), 0)::float8
    FROM sightline.erasure WHERE scrubbed_at IS NULL AND reason IN ('gdpr', 'redacted')
) unscrubbed

-- name: list_broken_watches
SELECT surface, capture ->> 'table' FROM sightline.watch w
WHERE broken_at IS NOT NULL
   OR EXISTS (SELECT FROM sightline.outbox WHERE watch_id = w.id AND change = 'broken')
ORDER BY 1, 2

-- name: list_quarantined
SELECT i.surface, r.key, r.cause
FROM sightline.receipt r JOIN sightline.index i ON i.id = r.index_id
WHERE r.state = 'quarantined' AND i.role = 'serving'
ORDER BY 1, 2 LIMIT :limit
