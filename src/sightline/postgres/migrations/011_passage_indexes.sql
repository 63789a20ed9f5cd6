-- A long document's passage index is a derivation too. A search reads byte ranges of its blocks,
-- and Postgres reads a range without the rest of the value only if it has not compressed it.
ALTER TABLE sightline.derivation ADD blocks bytea, ALTER blocks SET STORAGE EXTERNAL;
