"""Measure the search overhead of a synonym dictionary of the maximum size."""

import re
import time

from sightline.synonyms.model import MAX_TERM_CHARACTERS

ENTRY_COUNT = 10_000
_ROUNDS = 30


def draw_entries(history, rng, entry_count=ENTRY_COUNT):
    """Return `entry_count` pairs of corpus words, drawn uniformly. Every tenth has a phrase."""
    vocabulary = {
        word for message in history for word in re.findall("[a-z]{3,}", message.text.lower())
    }
    words = sorted(word for word in vocabulary if len(word) < MAX_TERM_CHARACTERS // 2)
    entries = [rng.sample(words, 2) for _ in range(entry_count)]
    for entry in entries[::10]:
        entry[1] += " " + rng.choice(words)
    return entries


def measure_overhead(app, entries, queries, rng):
    """Time `queries` with and without `entries`, in random order per round, and describe both."""
    seconds = {"with": 0.0, "without": 0.0}
    rounds = min(_ROUNDS, max(1, len(queries) // 15))
    for start in range(rounds):
        for name in rng.sample(list(seconds), 2):
            app.publish_synonyms(entries if name == "with" else [])
            app.search("warm up", actor=queries[0][1])
            for _, actor, q in queries[start::rounds]:
                started = time.perf_counter()
                app.search(q, actor=actor)
                seconds[name] += time.perf_counter() - started
    terms = {term for entry in entries for term in entry}
    expanded_share = sum(not terms.isdisjoint(q.split()) for *_, q in queries) / len(queries)
    mean_with, mean_without = (1000 * total / len(queries) for total in seconds.values())
    return (
        f"A dictionary of {len(entries):,} entries, which expands {expanded_share:.0%} of the "
        f"queries: mean {mean_with:.2f} ms against {mean_without:.2f} ms "
        f"({mean_with / mean_without - 1:+.1%})"
    )
