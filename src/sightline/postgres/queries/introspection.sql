-- The catalog queries of `sightline init`. None reads the application's tables.

-- name: list_tables
-- Excludes partitions, which are read through their parent, and the tables of extensions.
SELECT c.oid, n.nspname, c.relname, format('%I.%I', n.nspname, c.relname), c.relrowsecurity,
       has_schema_privilege(n.oid, 'USAGE') AND has_table_privilege(c.oid, 'SELECT')
FROM pg_class c JOIN pg_namespace n ON n.oid = c.relnamespace
WHERE c.relkind IN ('r', 'p') AND NOT c.relispartition AND NOT starts_with(n.nspname, 'pg_')
  AND n.nspname NOT IN ('information_schema', 'sightline')
  AND c.oid NOT IN (SELECT objid FROM pg_depend WHERE classid = 'pg_class'::regclass AND deptype = 'e')
ORDER BY n.nspname <> 'public', n.nspname, c.relname

-- name: list_columns
-- With arrays and domains unwrapped, and the values that an enum allows.
WITH RECURSIVE used AS MATERIALIZED (
    SELECT * FROM pg_attribute WHERE attrelid = ANY(:tables::oid[]) AND attnum > 0 AND NOT attisdropped
), unwrapped(declared, oid, is_array) AS (
    SELECT DISTINCT atttypid, atttypid, false FROM used
    UNION ALL
    SELECT declared, CASE WHEN t.typtype = 'd' THEN t.typbasetype ELSE t.typelem END,
           is_array OR t.typcategory = 'A'
    FROM unwrapped JOIN pg_type t USING (oid) WHERE t.typtype = 'd' OR t.typcategory = 'A'
), base AS MATERIALIZED (
    SELECT declared, format_type(oid, -1) AS type, t.typcategory = 'S' AS textual, is_array,
           ARRAY(SELECT enumlabel::text FROM pg_enum WHERE enumtypid = t.oid) AS labels
    FROM unwrapped JOIN pg_type t USING (oid) WHERE t.typtype <> 'd' AND t.typcategory <> 'A'
)
SELECT attrelid, attnum, attname, quote_ident(attname), type, textual, is_array, attnotnull,
       CASE WHEN textual AND atttypmod > 4 THEN atttypmod - 4 END, labels
FROM used JOIN base ON declared = atttypid
ORDER BY attrelid, attnum

-- name: list_check_constraints
-- Each CHECK (column IN (...)).
SELECT conrelid, conkey[1], pg_get_constraintdef(oid) FROM pg_constraint
WHERE contype = 'c' AND cardinality(conkey) = 1 AND starts_with(conbin::text, '{SCALARARRAYOPEXPR')

-- name: list_unique_keys
-- The unique indexes on plain columns, the primary key first.
SELECT indrelid, (indkey::int2[])[0:indnkeyatts - 1] FROM pg_index
WHERE indisunique AND indisvalid AND indpred IS NULL AND indexprs IS NULL
ORDER BY indisprimary DESC, indnkeyatts, indexrelid

-- name: list_foreign_keys
SELECT conrelid, conkey, confrelid, confkey FROM pg_constraint
WHERE contype = 'f' AND conparentid = 0 ORDER BY conrelid, conkey[1], oid

-- name: list_policies
-- The permissive SELECT policies, each with the roles that it applies to and that may read its table.
SELECT p.polrelid, pg_get_expr(p.polqual, p.polrelid), ARRAY(
           SELECT r.rolname::text FROM pg_roles r
           WHERE NOT (r.rolsuper OR r.rolbypassrls OR starts_with(r.rolname, 'pg_'))
             AND NOT pg_has_role(r.oid, c.relowner, 'USAGE') AND has_table_privilege(r.oid, c.oid, 'SELECT')
             AND (r.oid = ANY(p.polroles) OR (0 = ANY(p.polroles) AND r.oid IN (
                 SELECT grantee FROM aclexplode(c.relacl)
             )))
           ORDER BY 1
       )
FROM pg_policy p JOIN pg_class c ON c.oid = p.polrelid
WHERE c.relrowsecurity AND p.polpermissive AND p.polcmd IN ('r', '*') AND p.polqual IS NOT NULL
ORDER BY p.polrelid, p.polname

-- name: list_row_counts
-- The planner's estimates. Autovacuum analyzes a table's partitions, but not the table itself.
SELECT c.oid, greatest(c.reltuples, 0, (
           SELECT sum(p.reltuples) FROM pg_inherits JOIN pg_class p ON p.oid = inhrelid WHERE inhparent = c.oid
       ))
FROM pg_class c WHERE c.oid = ANY(:tables::oid[])

-- name: list_column_statistics
-- Of the analyzed columns that this role may read, with a few of the values that ANALYZE kept.
SELECT c.oid, a.attnum, s.avg_width, s.null_frac, CASE WHEN t.typcategory = 'S' OR t.typname = 'jsonb' THEN
           (coalesce(s.histogram_bounds::text, s.most_common_vals::text)::text[])[1:10]
       END
FROM pg_stats s
JOIN pg_namespace n ON n.nspname = s.schemaname
JOIN pg_class c ON c.relnamespace = n.oid AND c.relname = s.tablename
JOIN pg_attribute a ON a.attrelid = c.oid AND a.attname = s.attname
JOIN pg_type t ON t.oid = a.atttypid
WHERE c.oid = ANY(:tables::oid[])
