-- Lookups of one document's state, for `explain` and access cases.

-- name: list_erasure_rules
-- The rules that have written a tombstone for :key, and those in :rule_ids.
SELECT DISTINCT reason, surface, field, value FROM sightline.erasure_rule WHERE id = ANY(
    :rule_ids::uuid[] || ARRAY(SELECT rule_id FROM sightline.tombstone WHERE surface = :surface AND key = :key)
) ORDER BY 1, 2, 3, 4

-- name: get_quarantine_cause
SELECT cause FROM sightline.receipt WHERE index_id = :index_id AND key = :key AND state = 'quarantined'

-- name: get_pending_work
-- Whether a job or an outbox row may update :key, and the error of such a job that has failed.
SELECT count(*) > 0, max(error) FROM (
    SELECT error FROM sightline.job
    WHERE index_id = :index_id AND (kind IN ('scan', 'expand') OR :key = ANY(keys))
    UNION ALL
    SELECT NULL FROM sightline.outbox o LEFT JOIN sightline.watch w ON w.id = o.watch_id
    WHERE coalesce(o.surface, w.surface) = :surface
      AND (o.keys IS NULL OR w.capture ->> 'documents' IS NOT NULL OR :key = ANY(o.keys))
) pending
