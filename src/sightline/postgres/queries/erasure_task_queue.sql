-- The tasks that derive tombstones from erasure rules: see postgres/erasure_task_queue.py.

-- name: claim_tasks
-- The oldest tasks that are due, up to about :batch_size values. A NULL parameter matches every task.
SELECT id::text, rule_id::text, kind, surface, field, match_values, requested_at FROM (
    SELECT *, sum(cardinality(match_values)) OVER (ORDER BY retry_at, requested_at, id)
              - cardinality(match_values) AS preceding_count
    FROM (
        SELECT * FROM sightline.erasure_task
        WHERE retry_at <= now() AND (rule_id = :rule_id::uuid OR :rule_id::uuid IS NULL)
          AND (kind = :kind::text OR :kind::text IS NULL) AND (surface = :surface::text OR :surface::text IS NULL)
        ORDER BY retry_at, requested_at LIMIT 1000 FOR UPDATE SKIP LOCKED
    ) oldest
) counted WHERE preceding_count < :batch_size ORDER BY retry_at, requested_at

-- name: delete_lifted_tombstones
-- Tombstones that were added concurrently with the restore of their rule.
WITH lifted AS (
    DELETE FROM sightline.tombstone WHERE ctid = ANY(ARRAY(
        SELECT ctid FROM sightline.tombstone WHERE rule_id = ANY(ARRAY(
            SELECT unnest(:rule_ids::uuid[]) EXCEPT SELECT id FROM sightline.erasure_rule WHERE id = ANY(:rule_ids::uuid[])
        ))
        UNION ALL
        SELECT t.ctid FROM sightline.erasure_exemption x JOIN sightline.tombstone t USING (rule_id, surface, key)
        WHERE x.rule_id = ANY(:rule_ids::uuid[])
    ))
    RETURNING surface, key
)
INSERT INTO sightline.outbox (surface, change, keys, created_at)
SELECT surface, 'write', array_agg(key), :requested_at FROM lifted GROUP BY surface

-- name: delete_tasks
DELETE FROM sightline.erasure_task WHERE id = ANY(:task_ids::uuid[])

-- name: postpone_task
-- Returns the previous error.
UPDATE sightline.erasure_task t SET retry_at = clock_timestamp() + interval '1 second', error = :error
FROM sightline.erasure_task previous WHERE t.id = :task_id::uuid AND previous.id = t.id
RETURNING previous.error

-- name: add_match_task
INSERT INTO sightline.erasure_task (rule_id, kind, surface, field, match_values, requested_at)
SELECT rule_id, 'match', :surface, :field, match_values, requested_at
FROM sightline.erasure_task WHERE id = :task_id::uuid

-- name: split_task
INSERT INTO sightline.erasure_task (rule_id, kind, surface, field, match_values, requested_at)
SELECT t.rule_id, 'match', t.surface, '', pages.keys, t.requested_at
FROM sightline.erasure_task t, (
    SELECT array_agg(key) FROM (
        SELECT key, (row_number() OVER () - 1) / :batch_size AS page FROM ({matches}) matches
        WHERE key IS NOT NULL
    ) numbered GROUP BY page
) pages(keys)
WHERE t.id = :task_id::uuid
