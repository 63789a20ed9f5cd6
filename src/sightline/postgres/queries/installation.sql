-- The installation's identity and its directory: see installation.py.

-- name: get_installation_id
-- A copy in the same cluster has another database oid. A dump restored in another cluster often has
-- the same, but not the same oid for this table. A physical copy keeps both.
SELECT left(encode(sha256(sha256(i.cursor_key) || oidsend(d.oid) || oidsend(i.tableoid)), 'hex'), 10)
FROM sightline.installation i, pg_database d WHERE d.datname = current_database()

-- name: get_installation
-- The fields of `Installation`, after its id.
SELECT recorded_id, database_oid, server_fingerprints,
       -- Indexes inside Postgres are copied with it, so no two databases share one.
       coalesce(server_started_at = pg_postmaster_start_time(), true) OR pg_is_in_recovery()
       OR NOT EXISTS (SELECT FROM sightline.home WHERE home ->> 'engine' NOT IN ('postgres_fts', 'pgvector')),
       EXISTS (SELECT FROM sightline.home WHERE home ->> 'engine' = 'embedded'),
       directory_id, directory_site, directory_location
FROM sightline.installation

-- name: lock_installation
SELECT FROM sightline.installation FOR UPDATE

-- name: get_server_identity
WITH inserted AS (
    INSERT INTO sightline.server_nonce SELECT WHERE NOT EXISTS (SELECT FROM sightline.server_nonce)
    RETURNING nonce
)
SELECT (SELECT nonce::text FROM inserted UNION ALL SELECT nonce::text FROM sightline.server_nonce),
       (SELECT system_identifier::text FROM pg_control_system()),
       (SELECT oid FROM pg_database WHERE datname = current_database()),
       ARRAY(SELECT oid FROM pg_database WHERE datname <> current_database())

-- name: confirm_server
UPDATE sightline.installation
SET (recorded_id, database_oid, server_started_at, server_fingerprints)
  = (:id, :database_oid::oid, pg_postmaster_start_time(), :fingerprints::text[])
WHERE (recorded_id, server_started_at, server_fingerprints)
    IS DISTINCT FROM (:id, pg_postmaster_start_time(), :fingerprints::text[])

-- name: detach_copy
-- In a copy, the row describes the original. Records the original's indexes as orphans, and clears the
-- row.
WITH orphans AS (
    INSERT INTO sightline.orphaned_index (installation_id, directory_id, directory_location, is_obsolete)
    SELECT :original_id::text, directory_id, directory_location, :is_obsolete::boolean
    FROM sightline.installation WHERE directory_id IS NOT NULL
    UNION ALL
    SELECT :original_id::text, NULL, NULL, :is_obsolete::boolean FROM sightline.installation
    WHERE EXISTS (SELECT FROM sightline.home WHERE home #> '{urls,0}' IS NOT NULL)
), workers AS (
    DELETE FROM sightline.worker
), inherited AS (
    -- Orphans that the original may delete are not obsolete for a copy.
    UPDATE sightline.orphaned_index SET is_obsolete = is_obsolete AND :is_obsolete::boolean
)
UPDATE sightline.installation
SET (recorded_id, server_started_at, server_fingerprints, directory_id, directory_site, directory_location)
  = (NULL, NULL, '{}', NULL, NULL, NULL),
    (lease_owner, lease_directory_id, lease_renewed_at) = (NULL, NULL, NULL)

-- name: replace_installation_id
-- The id is derived from this key.
UPDATE sightline.installation SET cursor_key = DEFAULT

-- name: set_directory
UPDATE sightline.installation
SET (directory_id, directory_site, directory_location) = (:directory_id, :site, :location)

-- name: add_orphan
INSERT INTO sightline.orphaned_index (installation_id, directory_id, directory_location, is_obsolete)
VALUES (:installation_id, :directory_id, :directory_location, :is_obsolete)

-- name: get_nonce_and_port
-- Both are unchanged after a clean restart on the same port, at any address.
SELECT (SELECT nonce::text FROM sightline.server_nonce), current_setting('port')

-- name: list_orphans
SELECT id::text, installation_id, directory_id, directory_location, is_obsolete
FROM sightline.orphaned_index ORDER BY directory_location

-- name: delete_orphans
DELETE FROM sightline.orphaned_index WHERE id = ANY(:ids::uuid[])

-- name: mark_orphans_obsolete
UPDATE sightline.orphaned_index SET is_obsolete = true
