"""Meilisearch with its defaults and with the tuning settings that its manual documents."""

from functools import partial

_BEST_SETUP = "shortest first, typos from 4 and 7 letters, stop words"


def iter_setups(server, texts, stop_words, limit, only_best=False):
    """Yield each configuration as a name and a function from a query to message ids.

    A function is valid only until the next is yielded, because settings belong to the index.
    `only_best` selects the configuration that has had the highest recall on real chat history.
    """
    # Its rules ignore a text's length, which the other engines use; a custom rule supplies it.
    proximity_first = {"rankingRules": ["words", "typo", "proximity", "exactness", "length:asc"]}
    length_first = {"rankingRules": ["words", "typo", "exactness", "length:asc", "proximity"]}
    typos = {"typoTolerance": {"minWordSizeForTypos": {"oneTypo": 4, "twoTypos": 7}}}
    stop_word_settings = {"stopWords": sorted(stop_words)}
    tuned = length_first | typos | stop_word_settings
    setups = {
        "defaults": {},
        "nearest, then shortest": proximity_first,
        "shortest first": length_first,
        "shortest first, typos from 4 and 7 letters": length_first | typos,
        _BEST_SETUP: tuned,
        "default ranking, stop words": stop_word_settings,
    }
    fields = {"searchableAttributes": ["body"], "sortableAttributes": ["length"]}
    documents = [
        {"id": message_id, "body": text, "length": len(text)}
        for message_id, text in enumerate(texts)
    ]
    for index, name in enumerate([_BEST_SETUP] if only_best else setups):
        settings = dict.fromkeys(tuned) | setups[name]  # null resets a setting
        server.load_index(fields | settings, documents if index == 0 else ())
        yield name, partial(server.search_ids, limit=limit)
