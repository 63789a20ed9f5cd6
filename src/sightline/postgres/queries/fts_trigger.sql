    -- Under sync_on_write with postgres_fts, the changed rows are searchable from this commit on.
    -- Only our own worker writes the list of indexes, so reading it cannot fail a SERIALIZABLE one.
    IF TG_OP IN ('INSERT', 'UPDATE') AND cardinality(changed) BETWEEN 1 AND $max_keys AND EXISTS (
        SELECT FROM sightline.index i
        WHERE i.surface = $surface AND i.role <> 'retired'
          AND i.layout ->> 'digest' = $digest AND i.layout ->> 'kept_on' IS NOT NULL
    ) THEN
        DECLARE
            sightline_entries refcursor;
            -- A type from our schema would fail compilation where that schema is missing.
            sightline_entry record;
            -- What would take the statement past half its timeout is left to the worker.
            sightline_time interval := nullif(current_setting('statement_timeout')::interval, '0') / 2;
            sightline_finished boolean := false;
            sightline_skipped boolean := false;
        BEGIN
            LOOP
                EXIT WHEN TG_LEVEL = 'ROW';  -- A replicated row is left to the worker too.
                EXIT WHEN clock_timestamp() > statement_timestamp() + sightline_time;
                -- This block too only reads.
                BEGIN
                    IF sightline_entries IS NULL AND TG_OP = 'INSERT' THEN
                        OPEN sightline_entries NO SCROLL FOR
                        SELECT ROW(e.*)::sightline.fts_fresh AS fresh FROM ($inserted) e;
                    ELSIF sightline_entries IS NULL THEN
                        OPEN sightline_entries NO SCROLL FOR
                        SELECT ROW(e.*)::sightline.fts_fresh AS fresh FROM ($updated) e;
                    END IF;
                    FETCH sightline_entries INTO sightline_entry;
                EXCEPTION
                    WHEN data_exception OR integrity_constraint_violation OR plpgsql_error THEN
                        -- A row fails in the source. The worker quarantines it, and writes the rest.
                        EXIT;
                    WHEN OTHERS THEN
                        $on_broken;
                        EXIT;
                END;
                sightline_finished := NOT FOUND;
                EXIT WHEN sightline_finished;
                sightline_skipped := sightline_skipped OR (sightline_entry.fresh).content_hash IS NULL;
                CONTINUE WHEN (sightline_entry.fresh).content_hash IS NULL;
                INSERT INTO sightline.fts_fresh VALUES ((sightline_entry.fresh).*);
            END LOOP;
            IF sightline_skipped OR NOT sightline_finished THEN
                -- As a change that no trigger saw, which searches wait for.
                INSERT INTO sightline.outbox (surface, change, keys) VALUES ($surface, 'write', changed);
            END IF;
            BEGIN
                CLOSE sightline_entries;
            EXCEPTION WHEN OTHERS THEN
                NULL;  -- It never opened, or went with the block that failed.
            END;
        END;
    END IF;
