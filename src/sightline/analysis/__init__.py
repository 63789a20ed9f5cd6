"""Text analysis, which is the same for documents, queries, synonyms and highlights.

    Text                          Tokens                           Rule
    Inés, ＩＮＥＳ                ines ines                        case, accents and width fold
    https://example.org/pull/8    https example org pull 8         punctuation only separates
    BUG-412                       bug 412
    C++ 🚀                        c++ 🚀                           ++ and # stay; emoji are words
    北京                          北 京                            unspaced scripts: by character
    getUserId, wi-fi              getuserid wi fi                  subwords: get user id, wifi

In a query, tokens that were typed without a space form a phrase. So `BUG-412` finds the ticket,
also inside a URL, but not "412 of one bug"; and `example.org` or `pull/8` finds the URL.

    tokenizer       splits text into words, and folds them to tokens
    subwords        adds the parts of identifiers, and joined compounds
    word_parts      adds the parts of closed compounds, and words without their proclitics
    compounds       splits a closed compound, with the dictionaries of `lexicon`
    clitics         removes attached articles and prepositions; `korean` removes particles
    scripts         the other spellings of a text: digraphs, kana and Chinese characters
    spellings       adds those spellings, and words without clitics, to a query
    segmentation    the other ways to space a word or a code
    links           the forms of a link that address the same page
    markers         the tokens that index tags, whole titles, link targets and substrings
    token_filters   stemming and stop words
    typos           which tokens allow typos, and their edit distance
    fields          what the engines index for one text column
    query           the parsed query: terms, clauses and match types
    match_modes     which clauses a document needs
"""
