-- The views and materialized views that sources read.

-- name: track_views
-- A materialized view may have been refreshed since the surface was indexed, so it starts with an
-- empty version, which causes a resync.
WITH removed AS (
    DELETE FROM sightline.source_view WHERE surface = :surface AND name <> ALL(:names::text[])
)
INSERT INTO sightline.source_view (surface, name, version)
SELECT :surface, name, CASE c.relkind WHEN 'm' THEN '' ELSE sightline.get_view_version(name) END
FROM unnest(:names::text[]) name JOIN pg_class c ON c.oid = to_regclass(name)
ON CONFLICT DO NOTHING

-- name: resync_changed_views
WITH changed AS (
    UPDATE sightline.source_view SET version = sightline.get_view_version(name)
    WHERE version <> sightline.get_view_version(name)
    RETURNING surface
)
INSERT INTO sightline.outbox (surface, change) SELECT DISTINCT surface, 'resync' FROM changed
