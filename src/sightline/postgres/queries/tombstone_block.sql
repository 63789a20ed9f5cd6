    -- A row that an erasure rule covers stays erased when this statement makes it stop matching.
    IF TG_OP IN ($operations) AND cardinality(changed) > 0 THEN
        DECLARE
            sightline_rule_ids uuid[];
            sightline_keys text[];
            sightline_parent_surfaces text[];
            sightline_parent_keys text[];
        BEGIN
            BEGIN
                IF TG_OP = 'UPDATE' THEN
                    SELECT $arrays
                    INTO sightline_rule_ids, sightline_keys, sightline_parent_surfaces, sightline_parent_keys
                    FROM ($changed_rows) doc, LATERAL $covering covering;
                ELSE
                    SELECT $arrays
                    INTO sightline_rule_ids, sightline_keys, sightline_parent_surfaces, sightline_parent_keys
                    FROM ($old_rows) doc, LATERAL $covering covering;
                END IF;
            EXCEPTION WHEN syntax_error_or_access_rule_violation OR data_exception THEN
                NULL;  -- A migration has broken this query. The application's write must succeed.
            END;
            IF sightline_keys IS NOT NULL THEN
                PERFORM sightline.add_tombstones(
                    $surface, clock_timestamp(),
                    sightline_rule_ids, sightline_keys, sightline_parent_surfaces, sightline_parent_keys
                );
            END IF;
        END;
    END IF;
