"""Erase and restore at random during the fault test, and track what must stay hidden."""

import random
from contextlib import suppress
from itertools import count
from typing import NamedTuple

import psycopg

# Each kind has its own reason, so that a restore revokes only that erasure.
_ARGUMENTS = {
    "key": ("", "%(surface)s, %(value)s, 'deleted'"),
    "author": ("_where", "%(surface)s, 'fromUserIds', %(value)s, 'gdpr'"),
    "channel": ("", "'channel', %(value)s, 'redacted'"),
}
_MAX_ACTIVE_RULES = 6


class Rule(NamedTuple):
    number: int
    kind: str
    value: int
    existing_keys: frozenset[str]  # the documents that matched before it was requested

    def matches(self, key, channel):
        return key in self.existing_keys or (self.kind, self.value) == ("channel", channel)


class ErasureModel:
    def __init__(self, url, stopping):
        self.surface_names = ["message"]  # every name that it has had
        # Replaced, never mutated: the rules that have committed and whose restore has not begun.
        self.active_rules = frozenset()
        self.operation_counts = dict.fromkeys([*_ARGUMENTS, "restore"], 0)
        self._url, self._stopping = url, stopping
        self._requested = {}  # by kind and value; a restart may have interrupted the call
        self._numbers = count()

    def run(self, seed, is_lagging):
        """Erase and restore until stopped, except while `is_lagging(connection)`."""
        rng = random.Random(seed)
        while not self._stopping.wait(0.02):
            with (
                suppress(psycopg.OperationalError),
                psycopg.connect(self._url, autocommit=True) as connection,
            ):
                while not self._stopping.wait(0.05):
                    if is_lagging(connection):
                        continue
                    if len(self._requested) > rng.randint(1, _MAX_ACTIVE_RULES):
                        self._restore(connection, rng.choice(sorted(self._requested)), rng)
                    else:
                        self._erase(connection, rng)

    def assert_hidden(self, rules_before, documents):
        """Assert that no (key, channel) in `documents` matches a rule that stayed active."""
        for rule in rules_before & self.active_rules:
            leaked_keys = [key for key, channel in documents if rule.matches(key, channel)]
            assert not leaked_keys, f"erased by {rule.kind} {rule.value}: {leaked_keys}"

    def restore_all(self):
        with psycopg.connect(self._url, autocommit=True) as connection:
            for target in list(self._requested):
                self._restore(connection, target, random.Random(0))

    def _erase(self, connection, rng):
        kind = rng.choice(list(_ARGUMENTS))
        recent = "SELECT id, author_id, channel_id FROM messages ORDER BY id DESC LIMIT 20"
        row = rng.choice(connection.execute(recent).fetchall())
        value = dict(zip(_ARGUMENTS, row, strict=True))[kind]
        if (kind, value) in self._requested:
            return
        # A message may leave a channel before the erasure commits, but keeps its author.
        column = {"key": "id", "author": "author_id", "channel": "NULL::int"}[kind]
        existing = connection.execute(f"SELECT id::text FROM messages WHERE {column} = %s", [value])
        rule = Rule(next(self._numbers), kind, value, frozenset(key for (key,) in existing))
        self._requested[kind, value] = rule
        self._call(connection, "erase", kind, value, rng)
        self.active_rules |= {rule}
        self.operation_counts[kind] += 1

    def _restore(self, connection, target, rng):
        self.active_rules -= {self._requested[target]}
        self._call(connection, "restore", *target, rng)
        del self._requested[target]
        self.operation_counts["restore"] += 1

    def _call(self, connection, verb, kind, value, rng):
        suffix, arguments = _ARGUMENTS[kind]
        values = {"surface": rng.choice(self.surface_names), "value": str(value)}
        connection.execute(f"SELECT sightline.{verb}{suffix}({arguments})", values)
