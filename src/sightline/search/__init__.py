"""The search path. `Searcher.search` runs these stages in order:

    parse         request, parser         validate the arguments and parse the query
    bind          index_selection         select each surface's index version (cached)
    embed         embedding               embed the query, once for each model
    load scopes   scopes, filters         read the user's scopes, the synonyms and the filters
    fetch         candidates              fetch growing batches of candidates from the engine
    recheck       recheck                 keep the candidates that Postgres authorizes now
    merge         stream, merge, cursor   interleave the surfaces' results into one page
    render        highlight, rendering    build snippets and results from the live rows

For each surface, `planner` runs the load-scopes stage, `surface_search` fetches and rechecks, and
`passages` reranks long content. `tasks` keeps a slow surface from delaying the others. A pooled
connection is held only inside `SearchSession.run_sql`.
"""
