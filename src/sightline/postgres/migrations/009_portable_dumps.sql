-- A function body in a string is not parsed when a dump is loaded, so the dump also restores on a
-- server that lacks this one's ICU collation.
DO $$
BEGIN
    EXECUTE format(
        'CREATE OR REPLACE FUNCTION sightline.fts_lower(text) RETURNS text LANGUAGE sql IMMUTABLE AS %L',
        format('SELECT pg_catalog.lower($1 COLLATE %s)',
               coalesce(to_regcollation('"und-x-icu"')::text, '"default"')));
END $$;
