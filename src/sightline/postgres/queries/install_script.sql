-- The guards and setup steps of the script that `install --sql` prints.

-- name: hash_installed_state
-- The state that an install's statements depend on, including the watch ids in object names.
SELECT encode(sha256(convert_to(jsonb_build_array(
    ARRAY(SELECT jsonb_build_array(id, surface, capture) FROM sightline.watch ORDER BY id),
    ARRAY(SELECT name FROM sightline.surface WHERE definition ? 'enabled' ORDER BY name COLLATE "C")
)::text, 'UTF8')), 'hex')

-- name: build_sequence_restarts
-- After RESTART, a sequence rolls back with the transaction, so a dry run consumes no ids.
SELECT format('ALTER SEQUENCE sightline.%s_id_seq RESTART WITH %s', name, last_value + is_called::int),
       name = 'watch'
FROM (
    SELECT 'watch', last_value, is_called FROM sightline.watch_id_seq
    UNION ALL SELECT 'index', last_value, is_called FROM sightline.index_id_seq
    UNION ALL SELECT 'job', last_value, is_called FROM sightline.job_id_seq
) sequences(name, last_value, is_called)

-- name: list_watch_functions
-- The marker and trigger functions, which identify the watches in a structure-only load.
SELECT coalesce(string_agg(proname, ' ' ORDER BY proname), '') FROM pg_proc
WHERE pronamespace = 'sightline'::regnamespace
  AND (proname ~ '^watch_\d+_[0-9a-f]{8}$' OR proname ~ '^capture_\d+$' AND strpos(prosrc, 'outbox') > 0)

-- name: build_row_inserts
-- Statements that insert the installed declarations, without the columns that are specific to this database.
SELECT format(
    'INSERT INTO %1$s (%2$s) OVERRIDING SYSTEM VALUE '
    'SELECT %2$s FROM jsonb_populate_recordset(NULL::%1$s, %3$L) ON CONFLICT DO NOTHING',
    name,
    (SELECT string_agg(quote_ident(attname), ', ' ORDER BY attnum) FROM pg_attribute
     WHERE attrelid = name::regclass AND attnum > 0 AND NOT attisdropped AND attgenerated = ''
       AND attname <> ALL(excluded)),
    jsonb_agg(content - excluded ORDER BY content -> 'id', content -> 'name')
)
FROM (
    SELECT 'sightline.watch', to_jsonb(w) FROM sightline.watch w
    UNION ALL SELECT 'sightline.surface', to_jsonb(s) FROM sightline.surface s
) installed(name, content),
CAST('{broken_at,member_versions,rebuild_failure,rebuild_failed_at,revision}' AS text[]) excluded
GROUP BY name, excluded ORDER BY name
