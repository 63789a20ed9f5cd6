-- Erasing, restoring and reading the ledger from Python.

-- name: set_requester
SELECT set_config('sightline.actor', :actor, true),
       set_config('sightline.correlation_id', :correlation_id, true)

-- name: add_rule
-- :value is a document's key if :filter is NULL.
SELECT sightline.add_rule(:surface, :filter, :value, :reason)::text

-- name: restore_key
SELECT sightline.restore(:surface, :value, nullif(:reason, ''))

-- name: restore_filter
SELECT sightline.restore_where(:surface, :filter, :value, nullif(:reason, ''))

-- name: get_refusal
SELECT sightline.refusal(:surface, :value)

-- name: can_run_tasks
SELECT has_table_privilege('sightline.erasure_task', 'DELETE')

-- name: has_pending_tasks
-- A pending task that this process cannot claim is locked by another process.
SELECT EXISTS (
    SELECT FROM sightline.erasure_task
    WHERE error IS NULL AND (rule_id = :rule_id::uuid OR :rule_id::uuid IS NULL)
)

-- name: count_tombstones
-- Tombstones under a surface's former names are not counted a second time.
SELECT count(DISTINCT (t.surface, t.key))
FROM sightline.tombstone t JOIN sightline.surface s ON s.name = t.surface
JOIN sightline.erasure_rule r ON r.id = t.rule_id
WHERE t.rule_id = :rule_id::uuid AND (
    s.definition ? 'enabled'
    OR s.name = r.surface AND NOT EXISTS (SELECT FROM sightline.surface WHERE s.name = ANY(aliases))
)

-- name: list_rule_surfaces
SELECT DISTINCT surface FROM sightline.erasure WHERE rule_id = :rule_id::uuid

-- name: list_entries
SELECT surface, key, reason, actor, correlation_id, requested_at, due_at, completed_at, scrubbed_at,
       filter, value, lifted_reason, rule_id::text
FROM sightline.erasure
WHERE surface = coalesce(:surface, surface) AND (key = :key OR :key::text IS NULL)
  AND (completed_at IS NULL OR NOT :only_open)
ORDER BY requested_at DESC, key LIMIT :limit
