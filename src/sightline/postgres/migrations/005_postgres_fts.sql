-- The postgres_fts engine. Its tables hold the words of the surfaces that choose it, and no others.

-- Stays empty: each index is a table like this one, with the same owner and grants.
CREATE TABLE sightline.fts_entry (
    key text COLLATE "C" PRIMARY KEY,
    time bigint NOT NULL,
    tiebreak bigint NOT NULL,
    text_hash bigint NOT NULL,
    content_hash bigint NOT NULL,
    -- Its scopes and filter values: see fts_held.
    held bigint[] NOT NULL,
    -- The rest is what fts_analyse gives.
    length integer NOT NULL,
    terms tsvector NOT NULL,
    overflow tsvector[] NOT NULL,
    title text COLLATE "C" NOT NULL,
    body text COLLATE "C" NOT NULL
);
CREATE INDEX ON sightline.fts_entry USING gin (terms, held) WITH (gin_pending_list_limit = 256);
CREATE INDEX ON sightline.fts_entry (time, tiebreak);

-- Adding or deleting a row creates or drops the table <name>_fts. So a worker needs no right to
-- create anything, and it does not matter which role built an index.
CREATE TABLE sightline.fts_index (
    name text PRIMARY KEY CHECK (name ~ '^sightline_[a-z0-9_]{1,49}$'),
    position bigint NOT NULL DEFAULT 0,
    -- For BM25.
    documents bigint NOT NULL DEFAULT 0,
    words bigint NOT NULL DEFAULT 0
);

CREATE FUNCTION sightline.fts_tend_table() RETURNS trigger
LANGUAGE plpgsql SECURITY DEFINER SET search_path = pg_catalog, pg_temp AS $$
DECLARE
    target text := format('sightline.%I', coalesce(NEW.name, OLD.name) || '_fts');
    given record;
BEGIN
    IF TG_OP = 'DELETE' THEN
        EXECUTE format('DROP TABLE IF EXISTS %s', target);
        RETURN NULL;
    END IF;
    EXECUTE format('CREATE TABLE %s (LIKE sightline.fts_entry INCLUDING ALL)', target);
    FOR given IN
        SELECT a.* FROM pg_class, aclexplode(relacl) a WHERE oid = 'sightline.fts_entry'::regclass
    LOOP
        EXECUTE format('GRANT %s ON %s TO %s', given.privilege_type, target,
                       CASE given.grantee WHEN 0 THEN 'PUBLIC' ELSE given.grantee::regrole::text END);
    END LOOP;
    RETURN NULL;
END $$;
REVOKE ALL ON FUNCTION sightline.fts_tend_table FROM PUBLIC;
CREATE TRIGGER tend_table AFTER INSERT OR DELETE ON sightline.fts_index
FOR EACH ROW EXECUTE FUNCTION sightline.fts_tend_table();

-- Entries that the application's own transactions wrote. The latest for a key stands in for the
-- index's, until the worker has written a later read of that row.
-- The application only inserts, so it waits for nobody. It never touches a table that a rebuild
-- drops. And there is no GIN index here, since one never forgets a word.
CREATE TABLE sightline.fts_fresh (
    LIKE sightline.fts_entry,
    erased_as text COLLATE "C" NOT NULL,
    -- For the versions of this surface that have this digest of a declaration.
    surface text NOT NULL,
    digest text NOT NULL,
    -- Hashes of the row after and before the statement.
    state bigint NOT NULL,
    was bigint,
    -- Set once only this version still needs it.
    index_id integer REFERENCES sightline.index ON DELETE CASCADE,
    id uuid PRIMARY KEY,
    -- The row's lock puts its writers in order. A sequence would change the application's lastval().
    written timestamptz NOT NULL,
    xact xid8 NOT NULL,
    depth integer NOT NULL
) WITH (autovacuum_vacuum_scale_factor = 0, autovacuum_vacuum_threshold = 1000, vacuum_truncate = false);
CREATE INDEX fts_fresh_order ON sightline.fts_fresh (surface, key, written);
CREATE INDEX fts_fresh_nested ON sightline.fts_fresh (key, xact) WHERE depth > 1;

DO $$
DECLARE
    language text;
BEGIN
    -- Postgres's own stemmers, without the stop words of its own dictionaries.
    FOREACH language IN ARRAY '{arabic,danish,dutch,english,finnish,french,german,greek,hungarian,
        italian,norwegian,portuguese,romanian,russian,spanish,swedish,tamil,turkish}'::text[]
    LOOP
        EXECUTE format('CREATE TEXT SEARCH DICTIONARY sightline.fts_%1$s '
                       '(TEMPLATE = pg_catalog.snowball, Language = %1$s)', language);
    END LOOP;
    -- In the C locale, lower() knows only ASCII.
    EXECUTE format(
        'CREATE FUNCTION sightline.fts_lower(text) RETURNS text LANGUAGE sql IMMUTABLE '
        'RETURN lower($1 COLLATE %s)', coalesce(to_regcollation('"und-x-icu"')::text, '"default"'));
END $$;

-- The values of one way in or one filter.
CREATE FUNCTION sightline.fts_held(slot integer, held text[]) RETURNS bigint[]
LANGUAGE sql IMMUTABLE PARALLEL SAFE RETURN ARRAY(
    SELECT hashtextextended(value COLLATE "C", slot) FROM unnest(held) value WHERE value IS NOT NULL
);

-- The lexeme of a stem, such as ENGmount. A word's own form has no capitals.
CREATE FUNCTION sightline.fts_stem(language text, word text) RETURNS text
LANGUAGE sql STABLE PARALLEL SAFE RETURN upper(left(language, 3) COLLATE "C") || left(
    CASE language WHEN 'none' THEN word
    ELSE coalesce((ts_lexize(('sightline.fts_' || language)::regdictionary, word))[1], word) END, 200
);

-- Takes, for each text, its forms between single spaces, its words to stem and its language.
-- A tsvector holds 1 MB, so further lexemes go in `overflow`, and `terms` then has the lexeme LONG.
-- It also drops a word's 257th position and any past 16,383, so phrases are sought in `title` and
-- `body`: the forms in order. A stem's positions only count it. The title's have the weight A.
CREATE FUNCTION sightline.fts_analyse(
    forms text[], words text[], languages text[], titled boolean,
    OUT length integer, OUT terms tsvector, OUT overflow tsvector[], OUT title text, OUT body text
) LANGUAGE plpgsql STABLE SET plan_cache_mode = force_generic_plan AS $$
DECLARE
    in_title integer := CASE WHEN titled THEN cardinality(string_to_array(forms[1], ' ')) ELSE 0 END;
    every text[] := string_to_array(array_to_string(array_remove(forms, ''), ' '), ' ');
    vectors tsvector[];
BEGIN
    length := cardinality(every);
    title := CASE WHEN titled THEN ' ' || forms[1] || ' ' ELSE '' END;
    body := ' ' || array_to_string(forms[1 + titled::int:], ' ' || chr(10) || ' ') || ' ';
    WITH lexemes(lexeme, places) AS (
        SELECT left(form, 200) COLLATE "C", array_to_string((array_agg(
            least(place, 16383)::text || CASE WHEN place <= in_title THEN 'A' ELSE '' END
        ))[:32], ',')
        FROM unnest(every) WITH ORDINALITY f(form, place) GROUP BY 1
        UNION ALL
        SELECT sightline.fts_stem(languages[n], word) COLLATE "C",
               CASE WHEN titled AND min(n) = 1 THEN '1A' ELSE '1' END || CASE WHEN sum(times) = 1 THEN ''
               ELSE (SELECT string_agg(',' || p::text, '') FROM generate_series(2, least(sum(times)::int, 255)) p) END
        FROM (
            SELECT n, word COLLATE "C", count(*)::int AS times
            FROM generate_subscripts(words, 1) n, unnest(string_to_array(words[n], ' ')) word
            WHERE word <> '' GROUP BY 1, 2
        ) counted GROUP BY 1
    ), written AS (
        SELECT '''' || replace(replace(lexeme, chr(92), chr(92) || chr(92)), '''', '''''') || ''':' || places AS item
        FROM lexemes
    )
    SELECT ARRAY(
        SELECT string_agg(item, ' ')::tsvector FROM (
            SELECT item, sum(octet_length(item) + 2) OVER (ROWS UNBOUNDED PRECEDING) / 900000 AS part
            FROM written
        ) sized GROUP BY part
    ) INTO vectors;
    overflow := vectors[2:];
    terms := coalesce(vectors[1], '');
    IF cardinality(vectors) > 1 THEN
        terms := terms || 'LONG:1'::tsvector;
    END IF;
END $$;

-- content/words.py and parts.py for a trigger, as nearly as SQL simply can. The worker then writes
-- the entry again, with the real ones.
CREATE FUNCTION sightline.fts_split(given text, OUT forms text, OUT words text)
LANGUAGE plpgsql IMMUTABLE AS $$
DECLARE
    -- Emoji, and the letters of scripts that have no spaces.
    alone CONSTANT text := $r$\u0e01-\u0e30\u0e32\u0e40-\u0e46\u0e81-\u0eb0\u0eb2\u0ec0-\u0ec6\u1000-\u102a\u1780-\u17b3\u231a-\u23ff\u2600-\u27bf\u2b50\u2b55\u3005-\u3007\u3041-\u3096\u309d-\u309f\u30a1-\u30fa\u30fc-\u30ff\u3400-\u9fff\uac00-\ud7a3\uf900-\ufaff\uff66-\uff9d\U0001f000-\U0001f3fa\U0001f400-\U0001faff\U00020000-\U0003ffff$r$;
    attached CONSTANT text := $r$\u0e31\u0e33-\u0e3a\u0e47-\u0e4e\u0eb1\u0eb3-\u0ebc\u0ec8-\u0ecd\u102b-\u103e\u17b4-\u17d3\u3099\u309a\uff9e\uff9f$r$;
    between_words CONSTANT text := $r$\u0001-\u002f\u003a-\u0040\u005b-\u0060\u007b-\u00bf\u00d7\u00f7\u02bb\u02bc\u037e\u0387\u055a-\u055f\u0589\u05be\u05f3\u05f4\u060c\u061b\u061f\u066a-\u066d\u06d4\u0964\u0965\u1360-\u1368\u2000-\u2bff\u2e00-\u2e7f\u3000-\u303f\u30fb\ufe10-\ufe6f\uff00-\uff0f\uff1a-\uff20\uff3b-\uff40\uff5b-\uff65\uffe0-\uffff$r$;
    letter text := '[A-Za-z]';
    pattern text := '[A-Za-z]#(?![A-Za-z0-9])|[A-Za-z0-9]*(?:[0-9]|[A-Za-z](?:[+][+])?)';
    plain CONSTANT boolean := octet_length(given) = length(given);
    typed text[];
    parts text;
BEGIN
    given := coalesce(given, '');
    IF NOT plain THEN
        given := regexp_replace(given COLLATE "C",
            $r$[\u00ad\u034f\u200c-\u200f\u2060\ufe00-\ufe0f\ufeff\U0001f3fb-\U0001f3ff]$r$, '', 'g');
        letter := '[^0-9' || between_words || alone || ']';
        pattern := $r$[\U0001f1e6-\U0001f1ff]{2}|[$r$ || alone || '][' || attached || ']*|'
            || '[A-Za-z]#(?![A-Za-z0-9])|[^' || between_words || alone || ']+(?:(?<![0-9])[+][+])?';
    END IF;
    typed := ARRAY(SELECT hit[1] FROM regexp_matches(given COLLATE "C", pattern, 'g') hit);
    parts := array_to_string(ARRAY(
        SELECT regexp_replace(hit[1], $r$[-_'`\u2010\u2011\u2018\u2019\u02bc]$r$, '', 'g')
        FROM regexp_matches(given COLLATE "C",
            letter || $r$+(?:[-_'`\u2010\u2011\u2018\u2019\u02bc]$r$ || letter || '+)+[0-9]?', 'g') hit
        WHERE hit[1] !~ '[0-9]$'
        UNION ALL
        SELECT hump[1] FROM unnest(typed) word,
            regexp_matches(word COLLATE "C", '[A-Z]+s?(?![a-z])|[A-Z]?[a-z]+|[0-9]+', 'g') hump
        WHERE word COLLATE "C" ~ '^[A-Za-z0-9+#]{1,100}$' AND word COLLATE "C" !~ '^[A-Z]?[a-z]*$|[0-9][^0-9]+[0-9]'
          AND hump[1] <> word AND (length(hump[1]) > 1 OR word COLLATE "C" ~ '[+#]$')
    ), ' ');
    IF plain IS NOT FALSE THEN
        forms := lower(array_to_string(typed, ' ') COLLATE "C");
        words := forms || ' ' || lower(parts COLLATE "C");
        RETURN;
    END IF;
    -- Word by word, since normalizing sorts a letter's marks in quadratic time.
    words := sightline.fts_lower(array_to_string(ARRAY(
        SELECT CASE WHEN octet_length(word) = length(word) THEN word
               ELSE replace(normalize(left(word, 256), NFKC), ' ', '') END FROM unnest(typed) word
    ), ' '));
    words := replace(translate(words, chr(962) || chr(775), chr(963)), chr(223), 'ss');
    forms := normalize(regexp_replace(normalize(words, NFD) COLLATE "C",
        $r$[\u0300-\u036f\u0591-\u05c7\u0610-\u061a\u0640\u064b-\u065f\u0670]$r$, '', 'g'), NFC);
    forms := translate(replace(replace(replace(forms, chr(230), 'ae'), chr(339), 'oe'), chr(254), 'th'),
        unistr($r$\00f8\0142\0111\00f0\0131\0127\0671\0649\06cc\06a9\0629\0660\0661\0662\0663\0664\0665\0666\0667\0668\0669$r$),
        unistr($r$olddih\0627\064a\064a\0643\06470123456789$r$));
    forms := array_to_string(array_remove(string_to_array(forms, ' '), ''), ' ');
    words := concat_ws(' ', words, sightline.fts_lower(parts), (
        SELECT string_agg(form, ' ') FROM (
            SELECT unnest(string_to_array(forms, ' ')) EXCEPT SELECT unnest(string_to_array(words, ' '))
        ) bare(form)
    ));
END $$;
