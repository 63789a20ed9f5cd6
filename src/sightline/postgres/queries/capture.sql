-- Sightline: records which keys a statement changed.
#variable_conflict use_column
DECLARE
    changed text[];
    kind text := CASE TG_OP WHEN 'DELETE' THEN 'delete' ELSE 'write' END;
BEGIN
    -- Restored from a dump, this may find no sightline schema, no privileges on it, or other
    -- watches. Catalog lookups raise no error, and do not depend on the transaction's snapshot.
    IF has_schema_privilege(to_regnamespace('sightline')::oid, 'USAGE') IS NOT TRUE THEN
        RETURN NULL;
    ELSIF to_regproc('sightline.watch_$tag') IS NULL
        OR has_table_privilege(to_regclass('sightline.outbox')::oid, 'INSERT') IS NOT TRUE THEN
        RETURN NULL;
    END IF;
    -- This block only reads, so its subtransaction takes no transaction id.
    BEGIN
        IF TG_LEVEL = 'ROW' THEN
            -- Logical replication fires only row triggers, which have no transition tables.
            IF TG_OP <> 'UPDATE' OR ROW($old_key, $old_columns)::text COLLATE "C"
                <> ROW($new_key, $new_columns)::text THEN
                changed := array_remove(ARRAY[$old_key, $new_key], NULL);
            END IF;
        ELSIF TG_OP = 'INSERT' THEN
            changed := ARRAY(SELECT $key FROM new_rows r LIMIT $max_keys + 1);
        ELSIF TG_OP = 'DELETE' THEN
            changed := ARRAY(SELECT $key FROM old_rows r LIMIT $max_keys + 1);
        ELSIF TG_OP = 'UPDATE' THEN
            -- Rows are compared as text, which works for every type and sees a change of case.
            changed := ARRAY(
                SELECT sides.key FROM (
                    SELECT $key COLLATE "C", ROW($columns)::text COLLATE "C", 1 FROM new_rows r
                    UNION ALL
                    SELECT $key COLLATE "C", ROW($columns)::text COLLATE "C", -1 FROM old_rows r
                ) sides(key, content, sign)
                GROUP BY sides.key, sides.content HAVING sum(sides.sign) <> 0
                LIMIT $max_keys + 1
            );
        END IF;
    EXCEPTION WHEN OTHERS THEN
        -- A migration has broken this function. The application's write must still succeed.
        INSERT INTO sightline.outbox (watch_id, change) VALUES ($watch_id, 'broken');
        RETURN NULL;
    END;
    IF TG_OP = 'TRUNCATE' OR cardinality(changed) > $max_keys THEN
        INSERT INTO sightline.outbox (watch_id, change) VALUES ($watch_id, 'resync');
    ELSIF cardinality(changed) > 0 THEN
        INSERT INTO sightline.outbox (watch_id, change, keys) VALUES ($watch_id, kind, changed);
    END IF;
$extra_blocks    RETURN NULL;
END
