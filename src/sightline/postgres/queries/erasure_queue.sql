-- The worker's side of the erasure ledger: see postgres/erasure_queue.py.

-- name: record_deletes
-- :origins maps a key to the actor and the correlation id of the transaction that deleted it.
INSERT INTO sightline.erasure (surface, key, reason, actor, correlation_id, requested_at, due_at)
SELECT s.name, deleted_key, 'deleted', origins -> deleted_key ->> 0, origins -> deleted_key ->> 1,
       requested_at, requested_at + s.erasure_deadline
FROM sightline.surface s, unnest(:keys::text[]) deleted_key,
     (SELECT :origins::jsonb, :requested_at::timestamptz OFFSET 0) request(origins, requested_at)
WHERE s.name = :surface
  AND NOT EXISTS (SELECT FROM sightline.tombstone t WHERE t.surface = s.name AND t.key = deleted_key)

-- name: fetch_due_entries
-- Reads the head of the index erasure_queue, so entries that keep failing come last.
SELECT e.id::text, e.key,
       (SELECT true FROM sightline.tombstone t WHERE (t.surface, t.key) = (e.surface, e.key) LIMIT 1) IS TRUE
FROM sightline.erasure e
WHERE e.surface = :surface AND e.completed_at IS NULL AND e.key IS NOT NULL AND e.retry_at <= now()
ORDER BY e.retry_at, e.due_at LIMIT :batch_size

-- name: complete_entries
UPDATE sightline.erasure SET completed_at = clock_timestamp() WHERE id = ANY(:entry_ids::uuid[])

-- name: reopen_entries
UPDATE sightline.erasure SET completed_at = NULL
WHERE surface = :surface AND scrubbed_at IS NULL AND completed_at >= :since AND key = ANY(:keys::text[])
RETURNING true

-- name: postpone_entries
UPDATE sightline.erasure SET retry_at = clock_timestamp() + interval '1 second'
WHERE id = ANY(:entry_ids::uuid[])

-- name: complete_rules
-- An entry with no key is complete once its rule has no task and no open document. On a dependent
-- surface it is a placeholder for documents that may have been deleted, so entries with keys replace it.
WITH finished AS (
    SELECT id, filter IS NULL AND EXISTS (
        SELECT FROM sightline.erasure d WHERE d.rule_id = e.rule_id AND d.surface = e.surface AND d.key IS NOT NULL
    ) AS is_replaced
    FROM sightline.erasure e
    WHERE completed_at IS NULL AND key IS NULL
      AND NOT EXISTS (SELECT FROM sightline.erasure_task WHERE rule_id = e.rule_id)
      AND NOT EXISTS (
          SELECT FROM sightline.erasure d WHERE d.rule_id = e.rule_id AND d.completed_at IS NULL AND d.key IS NOT NULL
      )
      -- Its transaction may have deleted the documents, which then leave as plain deletes.
      AND NOT EXISTS (
          SELECT FROM sightline.outbox o JOIN sightline.watch w ON w.id = o.watch_id
          WHERE w.surface = e.surface AND o.created_at <= e.requested_at
      ) AND NOT EXISTS (
          SELECT FROM sightline.job j JOIN sightline.index i ON i.id = j.index_id
          WHERE i.surface = e.surface AND j.kind IN ('project', 'expand') AND j.created_at <= e.requested_at
      ) AND NOT EXISTS (
          SELECT FROM sightline.erasure d
          WHERE d.completed_at IS NULL AND d.due_at <= e.due_at AND d.surface = e.surface
            AND d.key IS NOT NULL AND d.rule_id IS NULL
      )
    LIMIT :batch_size
), replaced AS (
    DELETE FROM sightline.erasure WHERE id = ANY(ARRAY(SELECT id FROM finished WHERE is_replaced))
), completed AS (
    UPDATE sightline.erasure SET completed_at = clock_timestamp()
    WHERE id = ANY(ARRAY(SELECT id FROM finished WHERE NOT is_replaced))
)
SELECT count(*) FROM finished

-- name: record_stored_indexes
UPDATE sightline.installation SET index_ids = :index_ids::int[] WHERE index_ids <> :index_ids::int[]

-- name: mark_scrubbed
-- :index_ids are all the indexes that have files. An entry is scrubbed once each was created after it.
-- The recursion is a skip scan over the surfaces, including any that has been removed.
UPDATE sightline.erasure SET scrubbed_at = now() WHERE id = ANY(ARRAY(
    WITH RECURSIVE s(name) AS (
        SELECT min(surface) FROM sightline.erasure WHERE scrubbed_at IS NULL
        UNION ALL
        SELECT (SELECT min(surface) FROM sightline.erasure WHERE scrubbed_at IS NULL AND surface > name)
        FROM s WHERE name IS NOT NULL
    )
    SELECT e.id FROM s, LATERAL (
        SELECT id FROM sightline.erasure
        WHERE surface = s.name AND scrubbed_at IS NULL AND completed_at < coalesce(
            (SELECT min(created_at) FROM sightline.index WHERE surface = s.name), 'infinity'
        )
        LIMIT 50000
    ) e
    WHERE ARRAY(SELECT id FROM sightline.index ORDER BY id) = :index_ids::int[]
      AND NOT EXISTS (SELECT FROM sightline.orphaned_index)
))
RETURNING true

-- name: prune_entries
DELETE FROM sightline.erasure WHERE id = ANY(ARRAY(
    SELECT id FROM sightline.erasure
    WHERE requested_at < now() - make_interval(secs => :retention_seconds) AND completed_at IS NOT NULL
      AND (scrubbed_at IS NOT NULL OR reason NOT IN ('gdpr', 'redacted'))
    ORDER BY requested_at LIMIT 50000
))
