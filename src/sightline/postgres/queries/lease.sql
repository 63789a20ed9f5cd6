-- The writer's lease: see lease.py.

-- name: acquire_lease
-- If the caller holds its directory's lock, an owner that held the same lock has exited.
UPDATE sightline.installation
SET (lease_owner, lease_directory_id, lease_renewed_at) = (:owner::uuid, :locked_directory_id, now()),
    directory_id = CASE WHEN :uses_directory::boolean THEN :directory_id END,
    directory_site = :site, directory_location = :location
WHERE lease_owner = :owner::uuid OR NOT :is_renewal::boolean AND (
    lease_directory_id = :locked_directory_id
    OR (lease_renewed_at >= now() - make_interval(secs => :duration)) IS NOT TRUE
)
RETURNING true

-- name: release_lease
UPDATE sightline.installation SET (lease_owner, lease_directory_id, lease_renewed_at) = (NULL, NULL, NULL)
WHERE lease_owner = :owner::uuid OR :owner::uuid IS NULL

-- name: is_lease_active
SELECT coalesce(lease_renewed_at >= now() - make_interval(secs => :duration), false)
FROM sightline.installation

-- name: may_write_removed_index
-- `index_ids` lists a removed version until the lease's owner has closed its writer.
SELECT lease_renewed_at >= now() - make_interval(secs => :duration)
       AND NOT index_ids <@ ARRAY(SELECT id FROM sightline.index)
FROM sightline.installation

-- name: request_verification
UPDATE sightline.installation SET verification_requested_at = clock_timestamp()

-- name: is_verification_pending
SELECT verification_requested_at IS NOT NULL FROM sightline.installation

-- name: acknowledge_verification
UPDATE sightline.installation SET verification_requested_at = NULL
WHERE verification_requested_at = :requested_at
