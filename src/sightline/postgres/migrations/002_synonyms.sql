-- Synonym dictionaries. In each table, tenant is '' for the platform's.

-- The current dictionaries, in the shape that a search reads them.
CREATE TABLE sightline.synonym (
    -- The folded words of a term, joined by spaces.
    phrase text COLLATE "C",
    tenant text NOT NULL,
    -- The terms that it also finds, as they were written.
    alternatives text[] NOT NULL,
    PRIMARY KEY (phrase, tenant)
);

-- One dictionary. Whoever changes it locks this row first.
CREATE TABLE sightline.synonym_dictionary (
    tenant text PRIMARY KEY,
    -- 0 until a publish has succeeded.
    version integer NOT NULL DEFAULT 0,
    -- Why the last publish failed, if it did.
    failure text
);

-- The current content of each dictionary, and under it those that a rollback can return to.
CREATE TABLE sightline.synonym_version (
    tenant text REFERENCES sightline.synonym_dictionary,
    version integer,
    entries json NOT NULL,
    published_at timestamptz NOT NULL DEFAULT clock_timestamp(),
    PRIMARY KEY (tenant, version)
);

-- Asked in every search. A plan made while the table was small would otherwise read all of it.
CREATE FUNCTION sightline.synonyms_of(phrases text[]) RETURNS SETOF sightline.synonym
LANGUAGE plpgsql STABLE ROWS 1
SET search_path = pg_catalog, pg_temp
SET enable_seqscan = off
SET enable_bitmapscan = off
SET plan_cache_mode = force_generic_plan
AS $$ BEGIN RETURN QUERY SELECT * FROM sightline.synonym WHERE phrase = ANY(phrases); END $$;
