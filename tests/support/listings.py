"""Messages with tags, prices and stars: their surface, random changes, and random searches in SQL.

The access rule is that of `row_security.POLICIES`, which a surface without a role declares itself.
"""

from typing import NamedTuple

from sightline import Operator
from tests.support.chat import declare_table

# No word is a prefix of another, or long enough to have a typo.
WORDS = ["oak", "oat", "oar", "elm", "elk", "ash"]
TAGS = ["red", "new", "big", "old"]
USERS = [1, 2, 3]
CHANNELS = range(1, 6)

SCHEMA = """
ALTER TABLE messages ADD IF NOT EXISTS draft bool DEFAULT false, ADD tags text[],
    ADD price numeric, ADD is_erased bool DEFAULT false;
CREATE TABLE stars (user_id int, message_id bigint, PRIMARY KEY (user_id, message_id));
GRANT SELECT ON stars TO PUBLIC;
INSERT INTO members VALUES (3, 1), (3, 4);
"""

# The access rule, written independently of the declaration and the policies.
IS_VISIBLE = """
(SELECT active FROM users WHERE id = {user}) AND NOT is_erased
AND (author_id = {user} OR NOT draft)
AND ((channel_id, {user}) IN (SELECT channel_id, user_id FROM members)
     OR NOT (SELECT private FROM channels WHERE id = channel_id))
"""

INSERT_MESSAGE = """
INSERT INTO messages (channel_id, author_id, body, draft, tags, price, likes, created_at)
VALUES ({channel}, {user}, '{text}', {rarely}, {tags}, {price}, {likes}, '{day}')
"""
EDITS = [
    "UPDATE messages SET body = '{text}' WHERE {some}",
    "UPDATE messages SET tags = {tags} WHERE {some}",
    "UPDATE messages SET price = {price}, likes = {likes} WHERE {some}",
    "UPDATE messages SET created_at = '{day}' WHERE {some}",
    "DELETE FROM messages WHERE {some}",
]
CHANGES = [
    *[INSERT_MESSAGE] * 3,
    *EDITS,
    "UPDATE messages SET channel_id = {channel} WHERE {some}",
    "UPDATE messages SET author_id = {user}, draft = {rarely} WHERE {some}",
    """WITH erased AS (
           UPDATE messages SET is_erased = true WHERE {some} AND id % 3 = 0 RETURNING id
       )
       SELECT sightline.erase('message', id::text, 'moderated') FROM erased""",
    "UPDATE channels SET private = NOT private WHERE id = {channel}",
    "INSERT INTO members VALUES ({user}, {channel}) ON CONFLICT DO NOTHING",
    "DELETE FROM members WHERE (user_id, channel_id) = ({user}, {channel})",
    "INSERT INTO stars SELECT {user}, id FROM messages WHERE {some} ON CONFLICT DO NOTHING",
    "DELETE FROM stars WHERE user_id = {user} AND message_id % 5 = {channel}",
    "UPDATE users SET active = NOT (active AND {rarely}) WHERE id = {user}",
]

ORDERS = {
    "newest": "created_at DESC, id DESC",
    "oldest": "created_at, id",
    "cheapest": "price NULLS LAST, created_at DESC, id DESC",
    "liked": "likes DESC NULLS LAST, price NULLS LAST, created_at DESC, id DESC",
}
_STARRED = "id IN (SELECT message_id FROM stars WHERE user_id = {user})"
_COMPARISONS = {"gt": ">", "gte": ">=", "lt": "<", "lte": "<="}


def declare_listing(rls=None):
    """Return the surface, whose access rule is left to the policies of `rls` if that is given."""
    fields = {
        "time": "created_at",
        "filters": {"authors": "author_id", "tags": "tags", "price": "price", "likes": "likes"},
        "facets": ["authors", "tags", "price", "likes"],
        "sorts": {"cheapest": "price", "liked": ["-likes", "price"]},
        "predicates": {
            "starred": "EXISTS (SELECT FROM stars WHERE user_id = :actor AND message_id = doc.id)",
            "saved": {"keys": "SELECT message_id FROM stars WHERE user_id = :actor"},
        },
        "operators": {
            "price": Operator(filter="price"),
            # It also returns the tags of hidden messages, unless a role runs it.
            "tag": Operator(
                filter="tags",
                suggest="SELECT DISTINCT tag FROM messages, unnest(tags) tag "
                "WHERE tag LIKE :prefix || '%' ORDER BY 1",
            ),
        },
    }
    if rls:
        return rls.declare_surface(**fields)
    access = {
        "scope": "channel_id",
        "scopes": "SELECT channel_id FROM members WHERE user_id = :actor "
        "UNION SELECT id FROM channels WHERE NOT private",
        "allow": "NOT doc.draft OR doc.author_id = :actor",
    }
    return declare_table("message", table="messages", access=access, **fields)


def format_change(rng, template, words=WORDS, tags=TAGS, **values):
    """Return `template` with `values`, and random values for its other fields."""
    random_values = {
        "some": f"id % 11 = {rng.randrange(11)}",
        "text": " ".join(rng.choices(words, k=rng.randint(1, 4))),
        "day": f"2026-07-{rng.randint(1, 12):02}T00:00Z",
        "channel": rng.choice(CHANNELS),
        "user": rng.choice(USERS),
        "rarely": rng.random() < 0.2,
        # An array may be NULL or empty, or repeat a value.
        "tags": rng.choice(
            ["NULL", *[f"ARRAY{rng.choices(tags, k=rng.randrange(5))}::text[]"] * 7]
        ),
        "price": rng.choice(["NULL", *[rng.randint(-4, 40) / 4] * 7]),
        "likes": rng.choice(["NULL", *range(5)]),
    }
    return template.format(**random_values | values)


class Search(NamedTuple):
    q: str
    options: dict  # for `Sightline.search` and `Sightline.suggest`
    condition: str  # SQL for the rows of `messages` that it must return


def draw_search(rng, user, max_word_count=2):
    """Return a search by `user` with up to two conditions, each a parameter or typed in `q`."""
    words = rng.sample(WORDS, rng.randint(0, max_word_count))
    terms, filters, predicates = list(words), {}, []
    conditions = [
        IS_VISIBLE.format(user=user),
        f"string_to_array(body, ' ') @> ARRAY{words}::text[]",
    ]
    first, second = tags = rng.sample(TAGS, 2)
    low, high = sorted(rng.randint(0, 20) / 2 for _ in range(2))
    suffix, comparison = rng.choice(list(_COMPARISONS.items()))
    predicate, starred = rng.choice(["starred", "saved"]), _STARRED.format(user=user)
    # Each kind has alternatives: a filter, a predicate or a term, and the same condition in SQL.
    kinds = [
        [
            ({f"price.{suffix}": low}, f"price {comparison} {low}"),
            (f"price:{comparison}{high}", f"price {comparison} {high}"),
            (f"price:{low}..{high}", f"price BETWEEN {low} AND {high}"),
            (f"-price:{low}..{high}", f"(price BETWEEN {low} AND {high}) IS NOT TRUE"),
        ],
        [({f"likes.{suffix}": 2}, f"likes {comparison} 2")],
        [
            ({"tags": tags}, f"tags && ARRAY{tags}"),
            ({"tags.all": tags}, f"tags @> ARRAY{tags}"),
            (f"tag:{first}+{second}", f"tags @> ARRAY{tags}"),
            ({"tags.not": tags}, f"(tags && ARRAY{tags}) IS NOT TRUE"),
            (f"-tag:{first}", f"('{first}' = ANY(tags)) IS NOT TRUE"),
        ],
        [({"authors.not": user}, f"author_id <> {user}")],
        [
            ([predicate], starred),
            (f"is:{predicate}", starred),
            (f"-is:{predicate}", f"NOT {starred}"),
        ],
    ]
    for argument, condition in map(rng.choice, rng.sample(kinds, rng.randint(0, 2))):
        conditions.append(condition)
        if isinstance(argument, dict):
            filters |= argument
        elif isinstance(argument, list):
            predicates += argument
        else:
            terms.append(argument)
    options = {"actor": user, "filters": filters, "predicates": predicates}
    return Search(" ".join(terms), options, " AND ".join(conditions))
