"""Issues and verifies JWTs, signed with a shared secret or with the keys at a JWKS URL."""

import json
import os
import threading
import time
from collections.abc import Mapping
from typing import Any, NamedTuple

import jwt
from cachetools import LRUCache

from sightline.config.settings import Auth
from sightline.errors import BadConfig, BadToken, KeysUnavailable
from sightline.web.oauth import list_resources

SECRET_VARIABLE = "SIGHTLINE_JWT_SECRET"
_MIN_SECRET_BYTES = 32
_PUBLIC_KEY_ALGORITHMS = [
    *(f"{family}{bits}" for family in ("RS", "PS", "ES") for bits in (256, 384, 512)),
    "EdDSA",
]
# Keys at a JWKS URL can be withdrawn, so with one a token is verified again after this long.
_JWKS_VERIFICATION_SECONDS = 10
_MAX_CACHED_CHARACTERS = 4_000_000
_SECRET_HINT = f"Try: export {SECRET_VARIABLE}=$(openssl rand -hex 32)"


class _Verification(NamedTuple):
    claims: dict[str, Any]
    verified_at: float  # as is the next, a Unix time
    expires_at: float
    token_length: int


class Tokens:
    """The keys from `auth.jwks_url` and from `secret`, which defaults to SIGHTLINE_JWT_SECRET."""

    def __init__(self, auth: Auth, secret: str | None = None) -> None:
        self._auth = auth
        self._verifications: LRUCache[str | None, _Verification] = LRUCache(
            _MAX_CACHED_CHARACTERS, lambda item: min(item.token_length, _MAX_CACHED_CHARACTERS)
        )
        self._lock = threading.Lock()
        secret_bytes = os.fsencode(secret or os.environ.get(SECRET_VARIABLE, ""))
        self._jwks_client = jwt.PyJWKClient(auth.jwks_url, timeout=5) if auth.jwks_url else None
        if 0 < len(secret_bytes) < _MIN_SECRET_BYTES:
            message = f"{SECRET_VARIABLE} is shorter than {_MIN_SECRET_BYTES} bytes."
            raise BadConfig(message, _SECRET_HINT)
        try:
            self._secret = jwt.Key.load(secret_bytes, "HS256") if secret_bytes else None
        except jwt.InvalidKeyError:
            message = f"{SECRET_VARIABLE} holds a public key or a certificate, not a secret."
            raise BadConfig(message, "For public keys, set auth.jwks_url.") from None
        if not (self._secret or self._jwks_client):
            raise BadConfig(f"neither {SECRET_VARIABLE} nor auth.jwks_url is set.", _SECRET_HINT)

    @property
    def uses_jwks(self) -> bool:
        """Whether `verify` may block on the network."""
        return self._jwks_client is not None

    def issue(self, user: str, minutes: int = 15, claims: Mapping[str, Any] | None = None) -> str:
        """Return a token for `user` with `claims`, which expires after `minutes`."""
        if not self._secret:
            raise BadConfig(f"signing a token needs {SECRET_VARIABLE}.", _SECRET_HINT)
        configured_claims = {"iss": self._auth.issuer, "aud": self._auth.audience}
        payload = {name: value for name, value in configured_claims.items() if value}
        expires_at = int(time.time()) + 60 * minutes
        return jwt.encode(
            {**payload, **(claims or {}), "sub": user, "exp": expires_at}, self._secret
        )

    def verify(self, authorization: str | None) -> dict[str, Any]:
        """Return the claims of the token in the header value `authorization`.

        Raises:
            BadToken: The token is missing or invalid.
            KeysUnavailable: The keys at `auth.jwks_url` cannot be fetched.
        """
        scheme, _, token = (authorization or "").partition(" ")
        if scheme.lower() != "bearer" or not token.strip():
            raise BadToken("there is no token.", "Send the header Authorization: Bearer <JWT>.")
        try:
            claims = self._decode(token.strip())
        except (jwt.PyJWKClientConnectionError, jwt.PyJWKSetError, json.JSONDecodeError) as error:
            raise KeysUnavailable(f"no keys could be read from auth.jwks_url: {error}.") from None
        except (jwt.PyJWTError, ValueError, OverflowError, TypeError, RecursionError) as error:
            raise BadToken(f"the token is refused: {error}.") from None
        if not claims["sub"]:
            raise BadToken("the token is refused: its 'sub' is empty.")
        now = time.time()
        expires_at: float = int(claims["exp"])
        if self.uses_jwks:
            expires_at = min(expires_at, now + _JWKS_VERIFICATION_SECONDS)
        with self._lock:
            self._verifications[authorization] = _Verification(claims, now, expires_at, len(token))
        return dict(claims)

    def get_recent_claims(self, authorization: str | None) -> dict[str, Any] | None:
        """Return what `verify` returned for `authorization`, unless that has expired."""
        with self._lock:
            verification = self._verifications.get(authorization)
        if verification and verification.verified_at <= time.time() < verification.expires_at:
            return dict(verification.claims)
        return None

    def _decode(self, token: str) -> dict[str, Any]:
        """Verify `token` with the key that matches its algorithm, and return its claims."""
        # Each key type has its own algorithms, so a public key is never used as an HMAC secret.
        algorithm = jwt.get_unverified_header(token).get("alg")
        key: jwt.Key | jwt.PyJWK
        if algorithm == "HS256" and self._secret:
            key = self._secret
        elif algorithm in _PUBLIC_KEY_ALGORITHMS and self._jwks_client:
            key = self._jwks_client.get_signing_key_from_jwt(token)
        else:
            raise jwt.InvalidAlgorithmError("its algorithm is not allowed")
        return jwt.decode(
            token,
            key,
            algorithms=[algorithm],
            issuer=self._auth.issuer,
            audience=self._auth.audience and [self._auth.audience, *list_resources(self._auth)],
            # An `iat` in the future indicates only clock skew.
            options={
                "require": ["exp", "sub"],
                "verify_aud": self._auth.audience is not None,
                "verify_iat": False,
            },
        )
