"""The names of the sorts that every surface has."""

RELEVANCE = "relevance"
NEWEST = "newest"
OLDEST = "oldest"
BUILT_IN_SORTS = (RELEVANCE, NEWEST, OLDEST)
