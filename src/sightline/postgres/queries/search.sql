-- The search path's statements that do not depend on a declaration.

-- name: list_revisions
SELECT name, revision::text FROM sightline.surface

-- name: has_derivation_backfill
SELECT EXISTS (SELECT FROM sightline.job WHERE slow AND lane = 'backfill' AND index_id = :index_id)

-- name: enqueue_embeddings
-- One job for each 20 of the keys that have no pending job.
INSERT INTO sightline.job (index_id, lane, kind, keys)
SELECT :index_id, 'project', 'embed', array_agg(key)
FROM (
    SELECT key, (row_number() OVER () - 1) / 20 AS batch_number FROM (
        SELECT unnest(:keys::text[])
        EXCEPT
        SELECT unnest(keys) FROM sightline.job WHERE index_id = :index_id AND kind IN ('embed', 'project')
    ) unqueued(key)
) numbered
GROUP BY batch_number
