"""Suggestions: the query with its last word completed or corrected, or a value completed.

Words come from the live text of the newest matches that pass the recheck. An index's term
dictionary and its relevance order both depend on hidden documents, so neither is used.

    suggester         selects between words and operator values, and builds the result
    fragments         locates the part of the query that a suggestion replaces
    words             searches for completions, then for corrections, and ranks them
    sampling          scores the words in one surface's newest matches
    word_finder       finds the completions and corrections in one text
    long_content      selects the text of long content in which to find them
    operator_values   lists an operator's values, and keeps those that have a result
"""
