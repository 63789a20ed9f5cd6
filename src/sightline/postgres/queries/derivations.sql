-- Extracted text, vectors and passage indexes: see postgres/derivations.py. The column `recipe` holds
-- the pipeline key, `stamp` the input hash, and `refusal` the rejection reason.

-- name: save_derivation
INSERT INTO sightline.derivation (surface, key, recipe, stamp, data, refusal, blocks)
VALUES (:surface, :key, :pipeline_key, :input_hash, :data, :rejection_reason, :blocks)
ON CONFLICT (surface, recipe, key) DO UPDATE
SET stamp = excluded.stamp, data = excluded.data, refusal = excluded.refusal, blocks = excluded.blocks

-- name: fetch_byte_ranges
-- Reads the blocks of a passage index, or the data of any other derivation.
SELECT (
    SELECT substring(coalesce(d.blocks, d.data) FROM r.start_offset + 1 FOR r.end_offset - r.start_offset)
    FROM sightline.derivation d
    WHERE d.surface = :surface AND d.recipe = r.pipeline_key AND d.key = r.key
      AND starts_with(d.stamp, r.input_hash_prefix)
)
FROM unnest(:pipeline_keys::text[], :keys::text[], :input_hash_prefixes::text[], :starts::int[], :ends::int[])
    WITH ORDINALITY r(pipeline_key, key, input_hash_prefix, start_offset, end_offset, ordinal)
ORDER BY r.ordinal

-- name: fetch_reusable_vectors
-- The third word of a pipeline key identifies the model.
SELECT data FROM sightline.derivation
WHERE surface = :surface AND key = ANY(:keys::text[]) AND recipe = ANY(ARRAY(
    SELECT other FROM sightline.index, LATERAL (SELECT layout #>> '{vectors,recipe}') version(other)
    WHERE surface = :surface AND other <> :pipeline_key::text
      AND split_part(other, ' ', 3) = split_part(:pipeline_key::text, ' ', 3)
))

-- name: delete_derivations
DELETE FROM sightline.derivation
WHERE surface = :surface AND recipe = ANY(:pipeline_keys::text[]) AND key = ANY(:keys::text[])

-- name: delete_outdated_derivations
DELETE FROM sightline.derivation d USING unnest(:keys::text[], :input_hashes::text[]) live(key, input_hash)
WHERE d.surface = :surface AND d.recipe = :pipeline_key AND d.key = ANY(:keys::text[])
  AND d.key = live.key AND d.stamp <> live.input_hash

-- name: retry_rejected_content
-- The text of a partly read file is kept. Without the extractor's version, it is read again.
WITH deleted AS (
    DELETE FROM sightline.derivation WHERE refusal IS NOT NULL AND data IS NULL
), outdated AS (
    UPDATE sightline.derivation SET stamp = split_part(stamp, ' ', 1)
    WHERE refusal IS NOT NULL AND data IS NOT NULL
)
INSERT INTO sightline.outbox (surface, change, keys)
SELECT i.surface, 'write', array_agg(r.key)
FROM sightline.receipt r JOIN sightline.index i ON i.id = r.index_id
WHERE r.cause IS NOT NULL AND r.state = 'indexed' AND i.role = 'serving'
GROUP BY i.surface
