"""Which sources postgres_fts can index in a trigger."""

import pytest

from sightline.engines.postgres_fts.trigger import substitute_source_table


@pytest.mark.parametrize(
    ("source", "expected"),
    [
        ("SELECT * FROM public.t", 'SELECT * FROM r "t"'),
        ('select t.a from "t" where b; -- from t', 'select t.a from r "t" where b; -- from t'),
        ("SELECT extract(day FROM a) FROM T AS x", "SELECT extract(day FROM a) FROM r AS x"),
        ("SELECT 'FROM t' FROM v", None),
        ("SELECT a.id FROM t a JOIN t b ON a.parent = b.id", None),
        ("SELECT id FROM t, unnest(tags) tag", None),
        ("SELECT id FROM t WHERE id IN (SELECT parent FROM t)", None),
        ("SELECT id, lag(body) OVER () FROM t", None),
        ("SELECT id, max(body) FROM t WHERE true GROUP BY id", None),
        ("SELECT DISTINCT ON (a) * FROM t", None),
        ("SELECT * FROM t WHERE true LIMIT 5", None),
        ("SELECT public.t.id FROM public.t", None),
        ("SELECT * FROM ONLY t", None),
    ],
)
def test_only_row_local_source_supports_trigger_indexing(source, expected):
    assert substitute_source_table(source, "public.t", "r") == expected
