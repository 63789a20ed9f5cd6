-- Several workers write an index on an engine server: see indexing/document_locks.py.

-- The running workers, including a command such as `sync` while it holds the lease.
CREATE TABLE sightline.worker (
    id uuid PRIMARY KEY,
    -- Its host and index directory, for `status`.
    location text NOT NULL,
    -- Workers with the same namespace can see whether each other's process exists.
    pid_namespace text NOT NULL,
    pid integer NOT NULL,
    started_at timestamptz NOT NULL DEFAULT now(),
    renewed_at timestamptz NOT NULL DEFAULT now(),
    -- The run of Postgres in which it last renewed.
    server_started_at timestamptz NOT NULL DEFAULT pg_postmaster_start_time()
) WITH (autovacuum_vacuum_scale_factor = 0, autovacuum_vacuum_threshold = 1000);

-- One worker's claim on some jobs, and its exclusive right to write some documents of one index.
-- With no worker the lock is abandoned: it excludes nobody, but a write of its keys may yet arrive.
CREATE TABLE sightline.document_lock (
    id uuid PRIMARY KEY DEFAULT gen_random_uuid(),
    worker_id uuid REFERENCES sightline.worker ON DELETE SET NULL,
    -- No foreign key: a removed index is deleted from its engine only once it has no locks.
    index_id integer NOT NULL,
    job_ids bigint[] NOT NULL,
    keys text[] NOT NULL,
    created_at timestamptz NOT NULL DEFAULT now(),
    -- Once it is abandoned, its keys are checked at `check_at`, then at intervals that equal the time
    -- since `active_at`, and for the last time after `expires_at`.
    active_at timestamptz NOT NULL DEFAULT now(),
    check_at timestamptz NOT NULL DEFAULT now(),
    expires_at timestamptz NOT NULL DEFAULT now() + interval '7 days'
) WITH (autovacuum_vacuum_scale_factor = 0, autovacuum_vacuum_threshold = 1000);
-- The arrays live for a second, so compressing them would cost more than it saves.
ALTER TABLE sightline.document_lock ALTER keys SET STORAGE EXTERNAL;

-- When `position` was last recorded.
ALTER TABLE sightline.index ADD position_recorded_at timestamptz NOT NULL DEFAULT now();

DO $$
DECLARE
    statement text;
BEGIN
    FOR statement IN
        SELECT format('GRANT %s ON sightline.worker, sightline.document_lock TO %s',
                      a.privilege_type, a.grantee::regrole)
        FROM pg_class c, aclexplode(c.relacl) a
        WHERE c.oid = 'sightline.job'::regclass AND a.grantee NOT IN (0, c.relowner)
    LOOP
        EXECUTE statement;
    END LOOP;
END $$;
