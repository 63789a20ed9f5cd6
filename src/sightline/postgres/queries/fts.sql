-- The postgres_fts engine. {table} is one index's table, and engines/postgres_fts/ builds the searches.
-- A trigger entry is a row of sightline.fts_fresh, which fts_trigger.sql writes in the application's transaction.

-- name: get_encoding
SELECT current_setting('server_encoding')

-- name: is_installed
SELECT to_regclass('sightline.fts_index') IS NOT NULL

-- name: list_indexes
SELECT name FROM sightline.fts_index

-- name: create_index
INSERT INTO sightline.fts_index (name) VALUES (:name)

-- name: drop_index
-- Also deletes the trigger entries that no active version reads.
WITH orphaned AS (
    DELETE FROM sightline.fts_fresh f WHERE NOT EXISTS (
        SELECT FROM sightline.index i WHERE i.surface = f.surface AND i.role <> 'retired'
          AND i.layout ->> 'digest' = f.digest AND i.layout ->> 'kept_on' IS NOT NULL
    )
)
DELETE FROM sightline.fts_index WHERE name = :name

-- name: get_state
SELECT position, greatest(words, 1)::float8 / greatest(documents, 1)
FROM sightline.fts_index WHERE name = :name AND to_regclass(:table) IS NOT NULL

-- name: is_gin_index_missing
SELECT NOT EXISTS (
    SELECT FROM pg_index i JOIN pg_class c ON c.oid = i.indexrelid JOIN pg_am a ON a.oid = c.relam
    WHERE i.indrelid = table_oid AND i.indisvalid AND a.amname = 'gin'
) FROM to_regclass(:table) table_oid WHERE table_oid IS NOT NULL

-- name: get_size_bytes
SELECT coalesce(pg_total_relation_size(to_regclass(:table)), 0)

-- name: advance_commit_sequence
-- The last statement of a write, since its row lock blocks other writers. It returns no row if the index is
-- missing, or before :commit_sequence.
UPDATE sightline.fts_index
SET position = position + 1, documents = documents + :document_change, words = words + :token_change
WHERE name = :name AND position >= :commit_sequence
RETURNING position

-- name: delete_entries
WITH deleted AS (DELETE FROM {table} WHERE key = ANY(:keys::text[]) RETURNING length)
SELECT count(*), coalesce(sum(length), 0) FROM deleted

-- name: copy_entries
COPY {table} FROM STDIN

-- name: get_tiebreaks
SELECT array_to_string(ARRAY(SELECT {tiebreak} FROM unnest(:keys::text[]) key), ' ')

-- name: get_filter_hashes
SELECT array_to_string(sightline.fts_held(:field_index::int, :values::text[]), ' ')

-- name: analyze_document
SELECT length, terms::text, overflow::text, title, body
FROM sightline.fts_analyse(:tokens::text[], :stem_words::text[], :languages::text[], :has_title::boolean)

-- name: get_content_hashes
SELECT key, content_hash FROM {table} WHERE key = ANY(:keys::text[])

-- name: list_keys
SELECT key FROM {table} WHERE {condition} ORDER BY key LIMIT :limit

-- name: get_stems
SELECT word, sightline.fts_stem(language, word), language
FROM unnest(:words::text[]) word, unnest(:languages::text[]) language

-- name: count_matches
-- The document count, and the document frequency of each of :tsqueries.
SELECT documents, ARRAY(
    SELECT (SELECT count(*) FROM {table} WHERE terms @@ query)
    FROM unnest(:tsqueries::tsquery[]) query
) FROM sightline.fts_index WHERE name = :name

-- name: list_trigger_entry_ids
SELECT key, array_agg(id::text) FROM sightline.fts_fresh
WHERE surface = :surface AND digest = :digest AND key = ANY(:keys::text[]) GROUP BY key

-- name: supersede_trigger_entries
-- The version :index_id has indexed a later read of the rows of the entries :ids. During a rebuild, it
-- reassigns to the other version each entry which that one has not superseded, unless the row is deleted.
-- A retired version deletes only the entries that are assigned to it.
WITH other_version AS (
    SELECT max(id) AS id FROM sightline.index
    WHERE surface = :surface AND layout ->> 'digest' = :digest AND layout ->> 'kept_on' IS NOT NULL
      AND role <> 'retired' AND id <> :index_id
), classified AS (
    SELECT f.id, CASE
        WHEN other_version.id IS NULL OR f.index_id = :index_id THEN 'delete'
        WHEN (SELECT role = 'retired' FROM sightline.index WHERE id = :index_id) THEN 'retain'
        WHEN superseded.is_deleted THEN 'delete'
        WHEN f.index_id IS NULL THEN 'reassign'
    END AS action
    FROM unnest(:ids::uuid[], :is_deleted::boolean[]) superseded(id, is_deleted)
    JOIN sightline.fts_fresh f USING (id), other_version
), reassigned AS (
    UPDATE sightline.fts_fresh SET index_id = (TABLE other_version)
    WHERE id = ANY(ARRAY(SELECT id FROM classified WHERE action = 'reassign'))
)
DELETE FROM sightline.fts_fresh WHERE id = ANY(ARRAY(SELECT id FROM classified WHERE action = 'delete'))

-- name: list_trigger_keys
-- The serving version reports every trigger entry, including those assigned to another version.
SELECT DISTINCT key FROM sightline.fts_fresh
WHERE surface = :surface AND digest = :digest AND {condition}
  AND EXISTS (SELECT FROM sightline.index WHERE id = :index_id AND role = 'serving')
ORDER BY key LIMIT :limit

-- name: get_latest_trigger_entry
-- A subquery for the key of `e`. If an application's trigger updates the row again, the nested statement's
-- entry is written first, but supersedes the outer statement's.
SELECT f.id FROM sightline.fts_fresh f
WHERE f.surface = :surface AND f.key = e.key AND f.digest = :digest
  AND coalesce(f.index_id, :index_id) = :index_id
  AND (
    SELECT true FROM sightline.fts_fresh nested
    WHERE nested.depth > 1 AND nested.key = f.key AND nested.xact = f.xact AND nested.surface = f.surface
      AND nested.depth > f.depth AND nested.written < f.written AND nested.was = f.state
    LIMIT 1
  ) IS NULL
ORDER BY f.written DESC LIMIT 1
