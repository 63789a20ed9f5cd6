-- Declared sorts, the boost, and range filters on postgres_fts.

-- Hexadecimal digits whose order as text is the order of the numbers. No result is a prefix of
-- another. They are a class from 1 to 6 and, for a finite number besides 0, its exponent, its
-- significant digits plus one, and a terminator.
CREATE FUNCTION sightline.encode_sort_number(number numeric) RETURNS text
LANGUAGE plpgsql IMMUTABLE STRICT PARALLEL SAFE AS $$
DECLARE
    digits text := abs(number)::text;
    exponent integer := length(split_part(digits, '.', 1));
    magnitude text;
BEGIN
    IF number IN (0, 'Infinity', '-Infinity', 'NaN') THEN
        RETURN CASE number WHEN '-Infinity' THEN '1' WHEN 0 THEN '3' WHEN 'Infinity' THEN '5' ELSE '6' END;
    END IF;
    digits := replace(digits, '.', '');
    exponent := exponent - length(digits) + length(ltrim(digits, '0'));
    magnitude := CASE
        WHEN exponent < -100 THEN '0' || to_hex(exponent + 8000000)
        WHEN exponent > 100 THEN 'f' || to_hex(exponent + 8000000)
        ELSE to_hex(exponent + 128)
    END || translate(btrim(digits, '0'), '0123456789', '123456789a') || '0';
    RETURN CASE WHEN number > 0 THEN '4' || magnitude
        ELSE '2' || translate(magnitude, '0123456789abcdef', 'fedcba9876543210') END;
END $$;

-- range_values: the values of the filters that accept a range, with commas between those of one
-- filter and semicolons between filters.
-- positions: the entry's position in each declared sort, with spaces between them.
-- The previous migration has dropped the table of every index.
ALTER TABLE sightline.fts_entry
    ADD range_values text COLLATE "C" NOT NULL DEFAULT '',
    ADD positions text COLLATE "C" NOT NULL DEFAULT '',
    ADD boost numeric NOT NULL DEFAULT 1;
ALTER TABLE sightline.fts_fresh
    ADD range_values text COLLATE "C" NOT NULL DEFAULT '',
    ADD positions text COLLATE "C" NOT NULL DEFAULT '',
    ADD boost numeric NOT NULL DEFAULT 1;
