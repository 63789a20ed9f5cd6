-- Role changes of index versions: see postgres/version_lifecycle.py. A statement that changes a role
-- runs under the schema lock.

-- name: fetch_version_states
SELECT token || role, state, position FROM sightline.index WHERE surface = :surface ORDER BY id

-- name: list_finished_builds
-- The fields of `FinishedBuild`. Under steady writes, a build is finished once it is no further
-- behind than the serving version.
SELECT i.id, a.id IS NOT NULL, coalesce(a.missing + a.stale + a.orphaned, 0)
FROM sightline.index i
LEFT JOIN sightline.audit a ON a.index_id = i.id AND a.kind = 'validation'
WHERE i.role = 'building' AND i.state = 'ready' AND NOT EXISTS (
    SELECT FROM sightline.job WHERE index_id = i.id
      AND (lane = 'backfill' OR attempts > 0 OR created_at < least(now(), (
          SELECT min(j.created_at) FROM sightline.job j JOIN sightline.index s ON s.id = j.index_id
          WHERE s.surface = i.surface AND s.role = 'serving' AND j.lane <> 'backfill' AND j.attempts = 0
      )) - interval '2 seconds')
)

-- name: retire_serving_version
-- It keeps its queued changes, so that each delete reaches the ledger, unless its definition differs
-- from :definition: a source that is being replaced may be broken.
WITH retired AS (
    UPDATE sightline.index SET role = 'retired', retired_at = now()
    WHERE surface = :surface AND role = 'serving'
    RETURNING id, layout
), unfinished AS (
    DELETE FROM sightline.audit
    WHERE index_id IN (SELECT id FROM retired) AND (finished_at IS NULL OR kind = 'validation')
)
DELETE FROM sightline.job USING retired
WHERE index_id = retired.id AND audit_id IS NULL AND layout <> :definition::jsonb

-- name: promote_version
WITH promoted AS (UPDATE sightline.index SET role = 'serving' WHERE id = :index_id RETURNING surface)
UPDATE sightline.surface SET rebuild_failure = NULL, rebuild_failed_at = NULL
WHERE name IN (TABLE promoted)

-- name: recall_version
UPDATE sightline.index SET role = 'building', retired_at = NULL, blueprint = :build_spec
WHERE id = :index_id

-- name: record_build_failure
UPDATE sightline.surface SET rebuild_failure = :message, rebuild_failed_at = now()
WHERE name = :surface

-- name: list_build_failures
SELECT name, rebuild_failure FROM sightline.surface WHERE rebuild_failed_at >= :since ORDER BY name

-- name: list_expired_surfaces
SELECT old.surface FROM sightline.index old
WHERE old.role = 'retired' AND old.retired_at <= now() - make_interval(secs => :retention_seconds)
  AND NOT EXISTS (SELECT FROM sightline.erasure WHERE surface = old.surface AND completed_at IS NULL)
  AND (
    SELECT a.orphaned = 0 FROM sightline.audit a JOIN sightline.index i ON i.id = a.index_id
    WHERE i.surface = old.surface AND i.role = 'serving' AND a.kind IN ('recent', 'full')
      AND a.started_at > old.retired_at AND a.finished_at IS NOT NULL
    ORDER BY a.id DESC LIMIT 1
  )

-- name: list_surfaces_to_scrub
SELECT s.name FROM sightline.surface s
WHERE coalesce(s.rebuild_failed_at < now() - interval '1 hour', true)
  AND NOT EXISTS (SELECT FROM sightline.index WHERE surface = s.name AND role = 'building')
  AND EXISTS (
    SELECT FROM sightline.erasure e
    WHERE e.surface = s.name AND e.scrubbed_at IS NULL AND e.reason IN ('gdpr', 'redacted')
      AND e.requested_at <= now() - make_interval(secs => :min_age_seconds)
      AND e.completed_at >= (SELECT min(created_at) FROM sightline.index WHERE surface = s.name)
  )
