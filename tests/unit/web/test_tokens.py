"""The cache of verified tokens."""

import time
from types import SimpleNamespace

import pytest

from sightline import Auth
from sightline.errors import BadToken
from sightline.web import tokens as tokens_module
from sightline.web.tokens import Tokens

JWKS_AUTH = Auth(jwks_url="https://keys.invalid/jwks", audience="search")  # HS256 fetches no key


@pytest.mark.parametrize(("auth", "valid_seconds"), [(Auth(), 60), (JWKS_AUTH, 10)])
def test_verification_ends_with_the_token_or_the_jwks_timeout(monkeypatch, auth, valid_seconds):
    now = started_at = int(time.time())
    monkeypatch.setattr(tokens_module, "time", SimpleNamespace(time=lambda: now))
    tokens = Tokens(auth, "s" * 32)
    header = f"Bearer {tokens.issue('17', minutes=1)}"
    assert tokens.get_recent_claims(header) is None
    claims = tokens.verify(header)
    now = started_at + valid_seconds - 1
    assert tokens.get_recent_claims(header) == claims
    now += 1
    assert tokens.get_recent_claims(header) is None


def test_rejected_token_is_not_cached():
    tokens = Tokens(Auth(), "s" * 32)
    header = f"Bearer {Tokens(Auth(), 'x' * 32).issue('17')}"
    with pytest.raises(BadToken):
        tokens.verify(header)
    assert tokens.get_recent_claims(header) is None
