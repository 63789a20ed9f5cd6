-- What slow work makes of a document, and the engines that hold our indexes.

-- The text extracted from a file, or a document's vectors. This is the one table of ours that holds
-- the application's text. A row goes when its document is erased or leaves the source.
CREATE TABLE sightline.derivation (
    surface text NOT NULL,
    key text COLLATE "C" NOT NULL,
    -- How it was made. An index names its recipes in its layout.
    recipe text NOT NULL,
    -- What it was made from. It is used only while the live row has the same.
    stamp text NOT NULL,
    data bytea,
    refusal text,
    PRIMARY KEY (surface, recipe, key)
);

-- extract: read one document's file.
-- embed:   make the vectors that these documents lack.
ALTER TABLE sightline.job DROP CONSTRAINT job_kind_check, ADD CONSTRAINT job_kind_check
    CHECK (kind IN ('project', 'expand', 'scan', 'sweep', 'audit', 'extract', 'embed'));
ALTER TABLE sightline.job ADD slow boolean GENERATED ALWAYS AS (kind IN ('extract', 'embed')) STORED;
DROP INDEX sightline.job_order;
CREATE INDEX job_order ON sightline.job (lane, id) WHERE NOT slow;
CREATE INDEX job_slow ON sightline.job (kind, lane, id) WHERE slow;

-- A document that is indexed without its content has the reason as its cause.
CREATE INDEX receipt_refused ON sightline.receipt (index_id) WHERE cause IS NOT NULL;

-- Each engine that may hold an index of ours, until it has been seen to hold none.
CREATE TABLE sightline.home (
    port text,
    home jsonb,
    PRIMARY KEY (port, home)
);

-- For the application, under `install --grant`: why a document's content is not searchable.
CREATE FUNCTION sightline.refusal(surface text, key text) RETURNS text
LANGUAGE sql STABLE SECURITY DEFINER SET search_path = pg_catalog, pg_temp AS $$
    SELECT r.cause FROM sightline.index i JOIN sightline.receipt r ON r.index_id = i.id
    WHERE i.surface = refusal.surface AND i.role = 'serving'
      AND r.key = (SELECT sightline.canonical_key(refusal.surface, refusal.key))
$$;
REVOKE ALL ON FUNCTION sightline.refusal FROM PUBLIC;
