"""The forms of a link that address the same page, whatever its scheme, www or percent-encoding."""

import re
import string
from urllib.parse import quote, unquote

from sightline.analysis.tokenizer import tokenize

_LINK_START = re.compile(r"\W*+(?:(?:https?://|mailto:)(?:www\.)?|www\.)", re.IGNORECASE)
# A fragment with a slash or an equals sign is a route or a parameter, and selects the page.
_TRACKING_OR_ANCHOR = re.compile(r"(?<=[?&])(?:utm_\w+|fbclid|gclid)=[^&#]*&?|#[^/=#]*$")
_PART_BOUNDARY = re.compile(r"[/?&#]")
_MAX_LINK_PREFIXES = 8


def is_link(text: str) -> bool:
    """Return whether `text` starts with a scheme or www, after any punctuation."""
    return _LINK_START.match(text) is not None


def list_link_forms(link: str) -> list[tuple[str, ...]]:
    """Return the tokens of `link` without its scheme, www, tracking parameters and anchor.

    They are given as written, percent-decoded and percent-encoded, where those differ.
    """
    address = _TRACKING_OR_ANCHOR.sub("", _remove_start(link))
    spellings = address, unquote(address), quote(address, string.punctuation)
    return list(dict.fromkeys(tuple(tokenize(spelling)) for spelling in spellings))


def list_link_prefixes(link: str) -> list[tuple[str, ...]]:
    """Return the decoded tokens of the host of `link`, of each longer path, and of all of it."""
    address = _remove_start(link)
    ends = [match.start() for match in _PART_BOUNDARY.finditer(address)][:_MAX_LINK_PREFIXES]
    prefixes = [*(address[:end] for end in ends), _TRACKING_OR_ANCHOR.sub("", address), address]
    return list(dict.fromkeys(tuple(tokenize(unquote(prefix))) for prefix in prefixes))


def _remove_start(link: str) -> str:
    return link[start.end() :] if (start := _LINK_START.match(link)) else link
