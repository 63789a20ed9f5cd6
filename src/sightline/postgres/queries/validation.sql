-- Catalog queries that validate a source and access cases.

-- name: list_function_bodies
-- The bodies of the application's SQL and PL/pgSQL functions with this name.
SELECT coalesce(pg_get_function_sqlbody(p.oid), p.prosrc)
FROM pg_proc p
JOIN pg_namespace n ON n.oid = p.pronamespace
JOIN pg_language l ON l.oid = p.prolang
WHERE p.proname::text = :name AND l.lanname IN ('sql', 'plpgsql') AND n.nspname <> 'pg_catalog'
  AND coalesce(n.nspname::text = :schema, pg_function_is_visible(p.oid))

-- name: list_referenced_columns
-- The columns at which the chains of foreign keys from :table.:column end.
WITH RECURSIVE reference AS NOT MATERIALIZED (
    SELECT conrelid, source_attnum, confrelid, target_attnum
    FROM pg_constraint, unnest(conkey, confkey) pair(source_attnum, target_attnum)
    WHERE contype = 'f' AND conparentid = 0
), chain(relid, attnum, is_referenced) AS (
    SELECT attrelid, attnum, false FROM pg_attribute
    WHERE attrelid = to_regclass(:table) AND attname::text = :column
    UNION
    SELECT confrelid, target_attnum, true
    FROM chain JOIN reference ON (conrelid, source_attnum) = (relid, attnum)
)
SELECT format('%s.%I', c.relnamespace::regnamespace, c.relname), a.attname::text
FROM chain
JOIN pg_class c ON c.oid = chain.relid
JOIN pg_attribute a ON (a.attrelid, a.attnum) = (chain.relid, chain.attnum)
WHERE is_referenced AND NOT EXISTS (
    SELECT FROM reference WHERE (conrelid, source_attnum) = (chain.relid, chain.attnum)
)

-- name: list_conventional_user_columns
-- The unique columns of tables that have a conventional name for a table of users.
SELECT DISTINCT format('%s.%I', c.relnamespace::regnamespace, c.relname), a.attname::text
FROM pg_class c
JOIN pg_index i ON i.indrelid = c.oid AND i.indisunique AND i.indnkeyatts = 1
JOIN pg_attribute a ON (a.attrelid, a.attnum) = (c.oid, i.indkey[0])
WHERE c.relname ~* '^((auth|app|accounts?|asp_?net)_?)?users?$' AND c.relpersistence <> 't'
ORDER BY 1, 2

-- name: is_fully_readable
-- Whether the current role can read :table.:column in every row.
SELECT has_schema_privilege(c.relnamespace, 'USAGE')
       AND has_column_privilege(c.oid, a.attnum, 'SELECT') AND NOT row_security_active(c.oid)
FROM pg_class c JOIN pg_attribute a ON a.attrelid = c.oid AND a.attname::text = :column
WHERE format('%s.%I', c.relnamespace::regnamespace, c.relname) = :table

-- name: format_qualified_name
SELECT format('%I.%I', :schema::text, :name::text)
