"""The addresses of the peers that a benchmark does not start itself."""

import os

MEILISEARCH_KEY_VARIABLE = "BENCH_MEILISEARCH_KEY"
URL_VARIABLES = {
    "meilisearch": "BENCH_MEILISEARCH_URL",
    "pg_textsearch": "BENCH_PG_TEXTSEARCH_URL",
    "pg_search": "BENCH_PG_SEARCH_URL",
}


def get_url(peer):
    return os.environ[URL_VARIABLES[peer]]


def select_available(names):
    """Return `names` without those of a peer whose URL is unset, and print a line for each."""
    available = []
    for name in names:
        variables = (variable for peer, variable in URL_VARIABLES.items() if peer in name.lower())
        if unset := [variable for variable in variables if not os.environ.get(variable)]:
            print(f"{name} is left out: {unset[0]} is not set.", flush=True)
        else:
            available.append(name)
    return available
