-- Which server, database and directory own the indexes: see postgres/installation.py.

ALTER TABLE sightline.installation RENAME folder TO directory_location;
ALTER TABLE sightline.installation RENAME folder_seen_at TO lease_renewed_at;
ALTER TABLE sightline.installation
    -- The installation id and the database for which the rest of this row was written.
    ADD recorded_id text,
    ADD database_oid oid,
    -- Digests of the addresses and directories from which writers have connected, newest first.
    ADD server_fingerprints text[] NOT NULL DEFAULT '{}',
    -- The directory of the embedded indexes, and the host and path at which it was last seen.
    ADD directory_id text,
    ADD directory_site text,
    -- The worker that writes, and the directory whose lock it holds.
    ADD lease_owner uuid,
    ADD lease_directory_id text,
    -- Set by a command that waits for that worker, which clears it once it has opened every index.
    ADD verification_requested_at timestamptz;

-- The run of the server that a writer last confirmed to be the original; NULL trusts any. An existing
-- installation is trusted if this server has counted writes to its row: a base backup, a snapshot and
-- a promoted standby start with no statistics. An UPDATE here would count even when rolled back.
DO $$
BEGIN
    EXECUTE format('ALTER TABLE sightline.installation ADD server_started_at timestamptz DEFAULT %L', (
        SELECT '-infinity' FROM sightline.installation
        WHERE EXISTS (SELECT FROM sightline.index WHERE state <> 'new')
          AND pg_stat_get_tuples_inserted(tableoid) + pg_stat_get_tuples_updated(tableoid) = 0
    ));
END $$;
ALTER TABLE sightline.installation ALTER server_started_at DROP DEFAULT;

-- It survives a clean restart. It is empty in a base backup, on a standby and after a crash.
CREATE UNLOGGED TABLE sightline.server_nonce (
    only_row boolean PRIMARY KEY DEFAULT true CHECK (only_row),
    nonce uuid NOT NULL DEFAULT gen_random_uuid()
);

-- Indexes that may contain this database's text, and that its worker no longer writes: those of the
-- database that it was copied from, or in an earlier directory. No erasure counts as scrubbed
-- while there are any.
CREATE TABLE sightline.orphaned_index (
    id uuid PRIMARY KEY DEFAULT gen_random_uuid(),
    installation_id text NOT NULL,
    -- NULL for indexes on engine servers.
    directory_id text,
    directory_location text,
    -- Whether they may be deleted. Otherwise another database may be using them.
    is_obsolete boolean NOT NULL
);

DO $$
DECLARE
    statement text;
BEGIN
    FOR statement IN
        SELECT format('GRANT %s ON sightline.server_nonce, sightline.orphaned_index, sightline.source_view TO %s',
                      a.privilege_type, a.grantee::regrole)
        FROM pg_class c, aclexplode(c.relacl) a
        WHERE c.oid = 'sightline.installation'::regclass AND a.grantee NOT IN (0, c.relowner)
    LOOP
        EXECUTE statement;
    END LOOP;
END $$;
