-- A trigger function lives in the schema of its table, so that a dump of that schema contains it.
-- Versions read from the catalog detect the changes that fire no trigger.

ALTER TABLE sightline.watch
    -- <id>_<digest>. The trigger function is sightline_capture_<tag>, and it does nothing unless
    -- the marker function sightline.watch_<tag> exists.
    ADD tag text,
    -- The last definition, from which a worker recreates a dropped or outdated function.
    ADD function_body text,
    ADD function_search_path text,
    ADD member_versions jsonb NOT NULL DEFAULT '{}';

-- The views and materialized views that each surface's source reads.
CREATE TABLE sightline.source_view (
    surface text,
    name text,
    version text NOT NULL,
    PRIMARY KEY (surface, name)
);

CREATE FUNCTION sightline.compute_watch_digest(surface text, capture jsonb) RETURNS text
LANGUAGE sql STABLE
RETURN left(encode(sha256(convert_to(surface || ' ' || capture::text, 'UTF8')), 'hex'), 8);

-- A statement trigger fires only on the table that the statement names, so every table through
-- which the watched rows can be written is a member. This locks none of them.
CREATE FUNCTION sightline.list_members(table_name text) RETURNS TABLE (table_oid oid, name text)
LANGUAGE plpgsql STABLE ROWS 10 SET search_path = pg_catalog, pg_temp AS $$
BEGIN
    RETURN QUERY WITH RECURSIVE descendant(oid) AS (
        SELECT to_regclass(table_name)::oid
        UNION
        SELECT inhrelid FROM pg_inherits JOIN descendant ON inhparent = descendant.oid
    )
    SELECT c.oid, c.oid::regclass::text FROM pg_class c
    WHERE c.relkind IN ('r', 'p') AND c.oid = ANY(ARRAY(
        SELECT oid FROM descendant
        UNION SELECT relid FROM pg_partition_ancestors(to_regclass(table_name))
    ));
END $$;

-- For each member, by name:
--   identity    changes when it is replaced or attached again, or a statement trigger is altered
--   columns     changes when another column takes the name of a watched one
--   file        changes with any rewrite, VACUUM FULL included
--   attributes  changes with any ALTER COLUMN of a watched column
CREATE FUNCTION sightline.get_member_versions(watch_id integer, capture jsonb) RETURNS jsonb
LANGUAGE plpgsql STABLE SET search_path = pg_catalog, pg_temp AS $$
BEGIN
    RETURN (
        SELECT coalesce(jsonb_object_agg(m.name, jsonb_build_object(
            'identity', concat(
                m.table_oid,
                ARRAY(SELECT xmin FROM pg_inherits WHERE inhrelid = m.table_oid ORDER BY inhseqno),
                ARRAY(
                    SELECT xmin FROM pg_trigger WHERE tgrelid = m.table_oid
                      AND starts_with(tgname, format('sightline_%s_', watch_id))
                      AND tgname <> format('sightline_%s_replica', watch_id)
                    ORDER BY tgname
                )
            ),
            'columns', a.numbers,
            'file', pg_relation_filenode(m.table_oid),
            'attributes', a.versions
        )), '{}')
        FROM sightline.list_members(capture ->> 'table') m, LATERAL (
            SELECT array_agg(attnum ORDER BY attname) FILTER (WHERE capture -> 'columns' ? attname),
                   array_agg(xmin ORDER BY attnum)::text
            FROM pg_attribute
            WHERE attrelid = m.table_oid AND attnum > 0
              AND (capture ->> 'columns' IS NULL OR capture -> 'columns' ? attname)
        ) a(numbers, versions)
    );
END $$;

-- Every REFRESH, CONCURRENTLY too, updates the row in pg_class. ANALYZE and VACUUM keep its xmin.
CREATE FUNCTION sightline.get_view_version(name text) RETURNS text
LANGUAGE sql STABLE SET search_path = pg_catalog, pg_temp AS $$
    SELECT coalesce((
        SELECT concat_ws(' ', c.oid, CASE c.relkind WHEN 'm' THEN c.xmin ELSE r.xmin END)
        FROM pg_class c LEFT JOIN pg_rewrite r ON r.ev_class = c.oid AND r.ev_type = '1'
        WHERE c.oid = to_regclass(name)
    ), 'missing')
$$;

-- A function whose tables have left its schema belongs in sightline, where it does not collide with
-- the copy in a dump. One with no trigger counts only with include_unused: `pg_restore --clean` drops
-- the tables first, and expects to find the function afterwards.
CREATE FUNCTION sightline.list_misplaced_functions(include_unused boolean)
RETURNS TABLE (function_oid oid, destination oid)
LANGUAGE sql STABLE SET search_path = pg_catalog, pg_temp AS $$
    WITH located AS MATERIALIZED (
        SELECT p.oid, p.proname, p.pronamespace, p.proowner, c.relnamespace AS table_schema, ARRAY(
            SELECT relnamespace FROM pg_trigger JOIN pg_class ON pg_class.oid = tgrelid
            WHERE tgfoid = p.oid
        ) AS trigger_schemas
        FROM pg_proc p
        LEFT JOIN sightline.watch w ON p.proname = 'sightline_capture_' || w.tag
        LEFT JOIN pg_class c ON c.oid = to_regclass(w.capture ->> 'table')
        WHERE p.proname ~ '^sightline_capture_\d+_[0-9a-f]{8}$'
    )
    SELECT oid, 'sightline'::regnamespace::oid FROM located
    WHERE pronamespace <> 'sightline'::regnamespace AND pronamespace IS DISTINCT FROM table_schema
      AND pronamespace <> ALL(trigger_schemas) AND (include_unused OR trigger_schemas <> '{}')
    UNION ALL
    SELECT oid, table_schema FROM located f
    WHERE pronamespace = 'sightline'::regnamespace AND pronamespace <> table_schema
      AND has_schema_privilege(proowner, table_schema, 'CREATE')
      AND NOT EXISTS (
          SELECT FROM located copy
          WHERE (copy.proname, copy.pronamespace) = (f.proname, f.table_schema)
            AND (copy.trigger_schemas <> '{}' OR NOT pg_has_role(f.proowner, copy.proowner, 'USAGE'))
      )
$$;

-- Replaces any function of that name in the destination schema.
CREATE FUNCTION sightline.move_function(function_oid oid, destination oid) RETURNS void
LANGUAGE plpgsql SET search_path = pg_catalog, pg_temp SET client_min_messages = warning AS $$
BEGIN
    EXECUTE format('DROP FUNCTION IF EXISTS %s.%I() CASCADE', destination::regnamespace,
                   (SELECT proname FROM pg_proc WHERE oid = function_oid));
    EXECUTE format('ALTER FUNCTION %s SET SCHEMA %s', function_oid::regprocedure,
                   destination::regnamespace);
END $$;

CREATE FUNCTION sightline.relocate_functions(include_unused boolean) RETURNS void
LANGUAGE sql SET search_path = pg_catalog, pg_temp AS $$
    SELECT sightline.move_function(function_oid, destination)
    FROM sightline.list_misplaced_functions(include_unused) JOIN pg_proc p ON p.oid = function_oid
    WHERE pg_has_role(p.proowner, 'USAGE') AND has_schema_privilege(destination, 'CREATE')
$$;

-- For a worker that owns nothing. The caller chooses neither the function nor the destination.
CREATE FUNCTION sightline.relocate_functions_as_owner(include_unused boolean) RETURNS void
LANGUAGE sql SECURITY DEFINER SET search_path = pg_catalog, pg_temp AS $$
    SELECT sightline.relocate_functions(include_unused)
$$;

-- For the application: run it before loading a dump into a schema whose functions are not dropped.
CREATE FUNCTION sightline.prepare_restore() RETURNS void
LANGUAGE plpgsql SET search_path = pg_catalog, pg_temp AS $$
BEGIN
    PERFORM sightline.move_function(oid, 'sightline'::regnamespace) FROM pg_proc
    WHERE proname ~ '^sightline_capture_\d+_[0-9a-f]{8}$'
      AND pronamespace <> 'sightline'::regnamespace;
END $$;

UPDATE sightline.watch SET
    tag = id || '_' || sightline.compute_watch_digest(surface, capture),
    member_versions = (
        SELECT coalesce(jsonb_object_agg(name, coalesce(versions -> name, '{}')), '{}')
        FROM sightline.get_member_versions(id, capture) versions, unnest(members) name
    );
ALTER TABLE sightline.watch ALTER tag SET NOT NULL;

-- A renamed function keeps its triggers, so no change is lost. The triggers in an earlier dump
-- call the previous name, so an empty function takes it and that dump still loads.
DO $$
DECLARE
    watch record;
BEGIN
    FOR watch IN
        SELECT id, tag FROM sightline.watch WHERE to_regproc('sightline.capture_' || id) IS NOT NULL
    LOOP
        EXECUTE format(
            'ALTER FUNCTION sightline.%1$I() RENAME TO %2$I; '
            'CREATE FUNCTION sightline.%1$I() RETURNS trigger LANGUAGE plpgsql AS %3$L',
            'capture_' || watch.id, 'sightline_capture_' || watch.tag, 'BEGIN RETURN NULL; END');
    END LOOP;
END $$;
