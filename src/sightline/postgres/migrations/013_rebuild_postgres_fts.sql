-- Text analysis has changed, so drop the table of each postgres_fts index. The worker rebuilds an
-- index whose table is missing. The other engines detect an outdated index by their format marker.
DELETE FROM sightline.fts_index;
