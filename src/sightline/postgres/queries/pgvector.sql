-- The pgvector engine. engines/pgvector/table.py has the statements that name one index's table.

-- name: configure_transaction
-- Without an iterative scan, HNSW returns one batch of rows, even if few of them are in scope.
SELECT set_config('search_path', 'pg_catalog, ' || extnamespace::regnamespace || ', pg_temp', true),
       set_config('hnsw.iterative_scan', 'relaxed_order', true)
FROM pg_catalog.pg_extension WHERE extname = 'vector'

-- name: set_ef_search
SELECT set_config('hnsw.ef_search', :ef_search, true)

-- name: get_extension
SELECT extversion, extnamespace::regnamespace::text, has_schema_privilege(extnamespace, 'USAGE')
FROM pg_extension WHERE extname = 'vector'

-- name: get_library_version
-- Of the installed files, whose code runs even before ALTER EXTENSION UPDATE.
SELECT default_version FROM pg_available_extensions WHERE name = 'vector'

-- name: list_tables
SELECT relname FROM pg_class WHERE relnamespace = to_regnamespace('sightline') AND relkind = 'r'

-- name: get_vector_type
-- DROP EXTENSION ... CASCADE drops the column but not the table.
SELECT format_type(atttypid, atttypmod) FROM pg_attribute
WHERE attrelid = to_regclass(:table) AND attname = 'embedding'

-- name: list_valid_indexes
SELECT relname FROM pg_index JOIN pg_class ON pg_class.oid = indexrelid
WHERE indrelid = to_regclass(:table) AND indisvalid

-- name: get_table_size
SELECT coalesce(pg_total_relation_size(to_regclass(:table)), 0)
