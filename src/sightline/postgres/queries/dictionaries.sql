-- Publishing and rolling back synonym dictionaries. The versions of each dictionary are a stack.

-- name: disable_lock_timeout
-- Neither searches nor the application wait for these locks, so the statement timeout is sufficient.
SET LOCAL lock_timeout = 0

-- name: lock_dictionary
INSERT INTO sightline.synonym_dictionary (tenant, failure) VALUES (:tenant, :failure)
ON CONFLICT (tenant) DO UPDATE SET failure = excluded.failure

-- name: lock_platform_phrases
SELECT pg_advisory_xact_lock(hashtextextended('sightline.synonym', 0))

-- name: lock_platform_phrases_shared
SELECT pg_advisory_xact_lock_shared(hashtextextended('sightline.synonym', 0))

-- name: list_platform_phrases
SELECT phrase, alternatives FROM sightline.synonym WHERE tenant = ''

-- name: get_version
SELECT version, published_at, entries FROM sightline.synonym_version
WHERE tenant = :tenant ORDER BY version DESC OFFSET :offset LIMIT 1

-- name: push_version
WITH incremented AS (
    UPDATE sightline.synonym_dictionary SET version = version + 1 WHERE tenant = :tenant
    RETURNING tenant, version
)
INSERT INTO sightline.synonym_version (tenant, version, entries)
SELECT tenant, version, :entries::json FROM incremented
RETURNING version

-- name: pop_versions
DELETE FROM sightline.synonym_version WHERE tenant = :tenant AND version IN (
    SELECT version FROM sightline.synonym_version
    WHERE tenant = :tenant ORDER BY version DESC LIMIT :version_count
)

-- name: prune_versions
DELETE FROM sightline.synonym_version WHERE tenant = :tenant AND version IN (
    SELECT version FROM sightline.synonym_version
    WHERE tenant = :tenant ORDER BY version DESC OFFSET :max_versions
)

-- name: delete_phrases
-- There is no index on tenant, because a search's plan could choose it over the primary key.
DELETE FROM sightline.synonym WHERE tenant = :tenant

-- name: insert_phrases
INSERT INTO sightline.synonym (phrase, tenant, alternatives)
SELECT pair ->> 0, :tenant, ARRAY(SELECT json_array_elements_text(pair -> 1))
FROM json_array_elements(:phrases::json) pair

-- name: get_failure
SELECT failure FROM sightline.synonym_dictionary WHERE tenant = :tenant

-- name: list_failures
-- The platform's tenant is the empty string, so :limit never excludes it.
SELECT tenant, version, failure FROM sightline.synonym_dictionary
WHERE failure IS NOT NULL
ORDER BY tenant LIMIT :limit
