-- The versions of each surface's index.

-- name: list_versions
SELECT id, surface, token::text, layout, version, role, state, position FROM sightline.index ORDER BY id

-- name: list_endpoints
SELECT port, home FROM sightline.home ORDER BY 1, 2

-- name: add_endpoint
INSERT INTO sightline.home VALUES (:kind, :endpoint) ON CONFLICT DO NOTHING

-- name: delete_unused_endpoint
DELETE FROM sightline.home h WHERE port = :kind AND home = :endpoint::jsonb AND NOT EXISTS (
    SELECT FROM sightline.index
    WHERE h.home = CASE h.port WHEN 'text' THEN layout -> 'home' ELSE layout #> '{vectors,home}' END
)

-- name: add_version
WITH added AS (
    INSERT INTO sightline.index (surface, version, role, layout, blueprint)
    SELECT :surface, coalesce(max(version), 0) + 1, :role, :definition, :build_spec
    FROM sightline.index WHERE surface = :surface
    RETURNING id
)
INSERT INTO sightline.job (index_id, lane, kind) SELECT id, 'backfill', 'scan' FROM added

-- name: get_build_spec
SELECT blueprint FROM sightline.index WHERE id = :index_id

-- name: delete_versions
-- prune_receipts deletes the receipts later, so that an install releases its locks sooner.
DELETE FROM sightline.index WHERE surface = :surface AND role = coalesce(:role, role)

-- name: reset_version
-- Inserts the same version under a new id, which invalidates the receipts of the lost data.
-- The scan would not visit a row whose delete is pending. So the pending changes are kept, for its
-- derivations, and so are the receipts of their keys, without which it would get no ledger entry.
WITH deleted AS (
    DELETE FROM sightline.index WHERE id = :index_id RETURNING *
), added AS (
    INSERT INTO sightline.index (surface, version, role, layout, blueprint)
    SELECT surface, version, role, layout, blueprint FROM deleted WHERE role <> 'retired'
    RETURNING id, surface
), pending AS (
    INSERT INTO sightline.job (index_id, lane, format, kind, keys, origins, watch_id, created_at)
    SELECT added.id, lane, format, kind, keys, origins, watch_id, created_at
    FROM added, sightline.job
    WHERE index_id = :index_id AND kind IN ('project', 'expand')
      AND (lane <> 'backfill' OR EXISTS (SELECT FROM sightline.derivation WHERE surface = added.surface))
    ORDER BY job.id
), receipts AS (
    INSERT INTO sightline.receipt (index_id, key, version, content_hash, state, cause)
    SELECT added.id, key, r.version, content_hash, state, cause FROM added, sightline.receipt r
    WHERE index_id = :index_id AND key IN (
        SELECT unnest(keys) FROM sightline.job WHERE index_id = :index_id AND kind = 'project' AND lane <> 'backfill'
        UNION ALL
        SELECT unnest(keys) FROM sightline.outbox o LEFT JOIN sightline.watch w ON w.id = o.watch_id
        WHERE coalesce(o.surface, w.surface) = (SELECT surface FROM deleted) AND w.capture ->> 'documents' IS NULL
    )
)
INSERT INTO sightline.job (index_id, lane, kind) SELECT id, 'backfill', 'scan' FROM added

-- name: mark_created
UPDATE sightline.index SET state = 'backfilling' WHERE id = :index_id AND state = 'new'

-- name: prune_receipts
-- A loose index scan over the index ids, so it is cheap when no receipt is orphaned.
WITH RECURSIVE present(index_id) AS (
    SELECT min(index_id) FROM sightline.receipt
    UNION ALL
    SELECT (SELECT min(index_id) FROM sightline.receipt r WHERE r.index_id > present.index_id)
    FROM present WHERE index_id IS NOT NULL
), pruned AS (
    DELETE FROM sightline.receipt WHERE ctid = ANY(ARRAY(
        SELECT ctid FROM sightline.receipt
        WHERE index_id = (
            SELECT min(index_id) FROM present WHERE index_id NOT IN (SELECT id FROM sightline.index)
        )
        ORDER BY key LIMIT 50000
    ))
    RETURNING 1
)
SELECT count(*) FROM pruned

-- name: get_cursor_key
SELECT cursor_key FROM sightline.installation

-- name: prune_derivations
-- Deletes the derivations that no version of the surface uses. A loose index scan over the pipeline
-- keys makes it cheap when there are none.
WITH RECURSIVE present(recipe) AS (
    SELECT min(recipe) FROM sightline.derivation WHERE surface = :surface
    UNION ALL
    SELECT (
        SELECT min(recipe) FROM sightline.derivation WHERE surface = :surface AND recipe > present.recipe
    )
    FROM present WHERE recipe IS NOT NULL
), orphaned AS (
    -- A version that was just built has a receipt for every document, so other derivations belong to
    -- rows whose delete was missed. During a scrub it is the only version.
    DELETE FROM sightline.derivation d WHERE surface = :surface AND (
        SELECT bool_and(role = 'building' AND state = 'ready') FROM sightline.index WHERE surface = :surface
    ) AND NOT EXISTS (
        SELECT FROM sightline.receipt r WHERE r.key = d.key
          AND r.index_id = (SELECT max(id) FROM sightline.index WHERE surface = :surface)
    )
)
DELETE FROM sightline.derivation WHERE surface = :surface AND recipe = ANY(ARRAY(
    TABLE present
    EXCEPT
    SELECT jsonb_path_query(layout, '$.*.recipe') #>> '{}' FROM sightline.index WHERE surface = :surface
    EXCEPT
    SELECT concat_ws(' ', 'passages', layout ->> 'digest', layout #>> '{content,recipe}', layout #>> '{vectors,recipe}')
    FROM sightline.index WHERE surface = :surface
))
