-- The progress of a backfill or resync: see postgres/scans.py.

-- name: start_scan
UPDATE sightline.index SET scanned = 0, estimated = :row_count WHERE id = :index_id
RETURNING CASE WHEN (SELECT min(key) FROM sightline.receipt WHERE index_id = :index_id) IS NULL THEN 0
               ELSE nextval('sightline.document_version') END

-- name: get_estimated_row_count
SELECT estimated FROM sightline.index WHERE id = :index_id

-- name: add_scanned_rows
UPDATE sightline.index SET scanned = scanned + :row_count WHERE id = :index_id

-- name: finish_scan
UPDATE sightline.index SET state = 'ready' WHERE id = :index_id

-- name: is_scanning
SELECT EXISTS (SELECT FROM sightline.job WHERE index_id = :index_id AND kind IN ('scan', 'sweep'))

-- name: is_backfill_failing
SELECT EXISTS (
    SELECT FROM sightline.job
    WHERE index_id = :index_id AND lane = 'backfill' AND kind = 'project' AND attempts + strikes > 0
)

-- name: limit_statement_timeout
SELECT set_config('statement_timeout', least(setting::int, :milliseconds)::text, true)
FROM pg_settings WHERE name = 'statement_timeout'
