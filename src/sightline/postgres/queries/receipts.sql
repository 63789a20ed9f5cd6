-- Receipts record what an engine durably holds: see postgres/receipts.py.

-- name: lock_documents
-- Locks are taken in order, so two batches cannot deadlock. The version is drawn under them: the
-- outbox's order cannot serve as one, since changes commit out of that order.
SELECT nextval('sightline.document_version') FROM (
    SELECT count(pg_advisory_xact_lock(hashtext('sightline.index ' || :index_id::int), bucket))
    FROM unnest(:buckets::int[]) bucket
) locked

-- name: has_any_receipt
SELECT EXISTS (SELECT FROM sightline.receipt WHERE index_id = :index_id AND key = ANY(:keys::text[]))

-- name: copy_receipts
COPY sightline.receipt (index_id, version, key, content_hash) FROM STDIN

-- name: upsert_receipts
INSERT INTO sightline.receipt (index_id, key, version, content_hash)
SELECT :index_id, unnest(:keys::text[]), :version, unnest(:hashes::int8[])
ON CONFLICT (index_id, key) DO UPDATE
SET version = excluded.version, content_hash = excluded.content_hash, state = 'indexed', cause = NULL

-- name: quarantine_key
INSERT INTO sightline.receipt (index_id, key, version, state, cause)
VALUES (:index_id, :key, :version, 'quarantined', :cause)
ON CONFLICT (index_id, key) DO UPDATE
SET version = excluded.version, content_hash = NULL, state = excluded.state, cause = excluded.cause

-- name: record_rejections
UPDATE sightline.receipt r SET cause = rejection.cause
FROM unnest(:keys::text[], :causes::text[]) rejection(key, cause)
WHERE r.index_id = :index_id AND r.key = rejection.key

-- name: delete_receipts
DELETE FROM sightline.receipt WHERE index_id = :index_id AND key = ANY(:keys::text[]) RETURNING key

-- name: fetch_content_hashes
SELECT key, content_hash FROM sightline.receipt
WHERE index_id = :index_id AND key = ANY(:keys::text[])

-- name: fetch_keys
-- Returns the matching keys of a page and, if the page is full, the last key that it read. A short
-- page ends the pagination, which could otherwise follow new rows indefinitely.
SELECT coalesce(array_agg(key ORDER BY key) FILTER (WHERE (version >= :version) = :is_renewed), '{}'),
       CASE WHEN count(*) = :page_size THEN max(key) END
FROM (
    SELECT key, version FROM sightline.receipt
    WHERE index_id = :index_id AND key >= :after_key AND (key > :after_key OR :is_first_page)
    ORDER BY key LIMIT :page_size
) page

-- name: record_commit_sequence
-- Workers may record their commits out of order.
UPDATE sightline.index SET position = greatest(position, :commit_sequence), position_recorded_at = now()
WHERE id = :index_id
