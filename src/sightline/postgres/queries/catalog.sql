-- Catalog queries about the application's relations: see catalog.py.

-- name: find_relation
SELECT format('%I.%I', n.nspname, c.relname), c.relkind IN ('r', 'p'),
       c.relkind = 'r' AND NOT c.relhassubclass AND NOT c.relispartition, c.relkind::text
FROM pg_class c JOIN pg_namespace n ON n.oid = c.relnamespace
WHERE c.oid = to_regclass(:table)

-- name: list_relation_names
SELECT c.oid::regclass::text FROM pg_class c JOIN pg_namespace n ON n.oid = c.relnamespace
WHERE c.relkind IN ('r', 'p', 'v') AND NOT c.relispartition
  AND n.nspname NOT IN ('pg_catalog', 'information_schema', 'sightline')
ORDER BY 1

-- name: get_base_type
-- Unwraps arrays and domains, down to the element type.
WITH RECURSIVE unwrapped(oid, is_array, depth) AS (
    SELECT :oid::oid, false, 0
    UNION ALL
    SELECT CASE WHEN t.typtype = 'd' THEN t.typbasetype ELSE t.typelem END,
           is_array OR t.typcategory = 'A', depth + 1
    FROM unwrapped JOIN pg_type t USING (oid) WHERE t.typtype = 'd' OR t.typcategory = 'A'
)
SELECT CASE n.nspname WHEN 'pg_catalog' THEN 'pg_catalog.' || t.typname
       ELSE format('%I.%I', n.nspname, t.typname) END,
       is_array, t.typcategory IN ('S', 'E')
FROM unwrapped JOIN pg_type t USING (oid) JOIN pg_namespace n ON n.oid = t.typnamespace
ORDER BY depth DESC LIMIT 1

-- name: get_column_origin
SELECT format('%I.%I', n.nspname, c.relname), a.attname::text
FROM pg_attribute a JOIN pg_class c ON c.oid = a.attrelid JOIN pg_namespace n ON n.oid = c.relnamespace
WHERE (a.attrelid, a.attnum) = (:table_oid::oid, :column_number::int2) AND c.relkind <> 'v'

-- name: list_indexes
-- The key columns of each valid index, in order. An expression has an empty name.
SELECT ARRAY(
           SELECT coalesce(a.attname::text, '')
           FROM unnest(i.indkey) WITH ORDINALITY k(attnum, n)
           LEFT JOIN pg_attribute a ON (a.attrelid, a.attnum) = (i.indrelid, k.attnum)
           WHERE k.n <= i.indnkeyatts ORDER BY k.n
       ),
       i.indisprimary, i.indisunique AND i.indpred IS NULL
FROM pg_index i WHERE i.indrelid = to_regclass(:table) AND i.indisvalid

-- name: list_probe_dependencies
-- The dependencies of the temporary view sightline_probe, through any other views: each table with the
-- columns read, each view and each function. The columns are NULL if any may be read: Postgres records
-- none for a whole-row reference such as to_jsonb(m), which is attribute 0 in the rewrite rule, or for
-- a function that is neither immutable nor compiled.
WITH RECURSIVE rule(oid, whole_row) AS (
    SELECT oid, strpos(ev_action::text, ':varattno 0 ') > 0
    FROM pg_rewrite WHERE ev_class = 'pg_temp.sightline_probe'::regclass
    UNION
    SELECT r.oid, rule.whole_row OR strpos(r.ev_action::text, ':varattno 0 ') > 0
    FROM rule
    JOIN pg_depend d ON (d.classid, d.objid) = ('pg_rewrite'::regclass, rule.oid)
    JOIN pg_class v ON (d.refclassid, d.refobjid) = ('pg_class'::regclass, v.oid) AND v.relkind = 'v'
    JOIN pg_rewrite r ON r.ev_class = v.oid AND r.ev_type = '1'
), used AS (
    SELECT d.refclassid, d.refobjid, d.refobjsubid, rule.whole_row
    FROM rule JOIN pg_depend d ON (d.classid, d.objid) = ('pg_rewrite'::regclass, rule.oid)
), called AS (
    SELECT p.oid, l.lanname NOT IN ('c', 'internal') AS may_query
    FROM used
    JOIN pg_proc p ON (used.refclassid, used.refobjid) = ('pg_proc'::regclass, p.oid)
    JOIN pg_language l ON l.oid = p.prolang
    WHERE p.provolatile <> 'i'
)
SELECT 'table', format('%I.%I', n.nspname, c.relname),
       CASE WHEN NOT (bool_or(whole_row) OR EXISTS (SELECT FROM called WHERE may_query))
            THEN array_remove(array_agg(DISTINCT a.attname::text), NULL) END
FROM used
JOIN pg_class c ON (used.refclassid, used.refobjid) = ('pg_class'::regclass, c.oid)
JOIN pg_namespace n ON n.oid = c.relnamespace
LEFT JOIN pg_attribute a ON (a.attrelid, a.attnum) = (c.oid, used.refobjsubid) AND a.attnum > 0
WHERE c.relkind IN ('r', 'p', 'm', 'f')
GROUP BY n.nspname, c.relname
UNION
SELECT 'view', format('%I.%I', n.nspname, c.relname), NULL
FROM used
JOIN pg_class c ON (used.refclassid, used.refobjid) = ('pg_class'::regclass, c.oid)
JOIN pg_namespace n ON n.oid = c.relnamespace
WHERE c.relkind IN ('v', 'm') AND c.relpersistence <> 't'
UNION
SELECT 'function', oid::regproc::text, NULL FROM called
ORDER BY 2

-- name: get_view_tree
SELECT ev_class::text, ev_action::text FROM pg_rewrite
WHERE ev_class = :view::regclass AND ev_type = '1'

-- name: list_column_names
SELECT format('%I.%I', n.nspname, c.relname), a.attname::text
FROM unnest(:table_oids::oid[], :column_numbers::int2[]) listed(attrelid, attnum)
JOIN pg_attribute a USING (attrelid, attnum)
JOIN pg_class c ON c.oid = a.attrelid JOIN pg_namespace n ON n.oid = c.relnamespace

-- name: get_partition_root
SELECT format('%I.%I', n.nspname, c.relname)
FROM pg_class c JOIN pg_namespace n ON n.oid = c.relnamespace
WHERE c.oid = coalesce(pg_partition_root(to_regclass(:table)), to_regclass(:table))

-- name: has_only_array_parameters
SELECT bool_and(t.typcategory = 'A')
FROM pg_prepared_statements s JOIN pg_type t ON t.oid = ANY(s.parameter_types::oid[])
WHERE s.name = :name

-- name: resolve_names
-- The schema in which the search path finds each of :names, as a relation or as a function.
SELECT DISTINCT ON (found.name) found.name::text, n.nspname::text
FROM (
    SELECT relname, relnamespace, 1 FROM pg_class
    WHERE relname = ANY(:names::name[]) AND relkind IN ('r', 'p', 'v', 'm', 'f') AND pg_table_is_visible(oid)
    UNION ALL
    SELECT proname, pronamespace, 2 FROM pg_proc
    WHERE proname = ANY(:names::name[]) AND pg_function_is_visible(oid)
) found(name, namespace, priority) JOIN pg_namespace n ON n.oid = found.namespace
WHERE n.nspname NOT IN ('pg_catalog', 'sightline')
ORDER BY found.name, found.priority, n.nspname

-- name: has_object
SELECT EXISTS (SELECT FROM pg_class WHERE relname = :name::name AND relnamespace = n.oid)
    OR EXISTS (SELECT FROM pg_proc WHERE proname = :name::name AND pronamespace = n.oid)
FROM pg_namespace n WHERE n.nspname = :schema::name
