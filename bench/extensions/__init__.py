"""The BM25 extensions of Postgres, each on a server of its own that is taken by address."""

from bench.extensions.pg_search import PgSearch
from bench.extensions.pg_textsearch import PgTextsearch

EXTENSIONS = {extension.NAME: extension for extension in (PgTextsearch, PgSearch)}
