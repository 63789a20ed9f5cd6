"""Authenticates a request, by token or by the application's `identify`, and rate-limits it."""

import re
from collections.abc import Awaitable, Callable, Mapping, Sequence
from inspect import isawaitable, iscoroutinefunction
from ipaddress import IPv4Address, IPv4Network, IPv6Address, IPv6Network, ip_address
from typing import Any, NamedTuple
from uuid import UUID

from starlette.concurrency import run_in_threadpool
from starlette.requests import Request

from sightline.app import Sightline
from sightline.config.registry import Registry
from sightline.errors import BadToken
from sightline.web.rate_limit import RateLimiter
from sightline.web.shared_state import SharedState
from sightline.web.tokens import Tokens

UserId = str | int | UUID
Identity = UserId | tuple[UserId, Mapping[str, Any] | None] | None
Identify = Callable[[Request], Identity | Awaitable[Identity]]

_ADDRESS_WITH_PORT = re.compile(r"\[(.*)\](?::\d+)?|([\d.]+):\d+")
# One subscriber usually has a whole /64.
_IPV6_PREFIX_LENGTH = 64


class Caller(NamedTuple):
    """The sender of a request."""

    actor: str | None  # None for an anonymous user
    claims: dict[str, Any]
    address: str = ""  # set only for an anonymous user

    @property
    def user_arguments(self) -> dict[str, Any]:
        """The keyword arguments that identify this user to `Sightline.search` and `open`."""
        return {"actor": self.actor, "claims": self.claims}

    @property
    def client_key(self) -> tuple[str | None, str]:
        """The key under which this caller's concurrent searches are counted."""
        return self.actor, self.address


class Authenticator:
    """Identifies callers with `identity_source`, and applies limits.searches_per_minute.

    Processes with the same `shared_state` share the rate limit.
    """

    def __init__(
        self,
        app: Sightline,
        identity_source: Tokens | Identify,
        shared_state: SharedState | None = None,
    ) -> None:
        def create_limiter(name: str) -> RateLimiter:
            path = shared_state.get_rate_limit_path(name) if shared_state else None
            return RateLimiter(app.limits.searches_per_minute, path=path)

        self._app = app
        self._identity_source = identity_source
        # Separate tables, so that a flood of addresses cannot evict the users' counts.
        self._user_limiter = create_limiter("users")
        self._anonymous_limiter = create_limiter("addresses")
        self.public_registry = app.registry.public
        self.retry_after = self._user_limiter.retry_after

    async def authenticate(self, request: Request, *, require_user: bool = False) -> Caller:
        """Return the sender of `request`, or raise `BadToken`.

        A request with no credentials is anonymous if a surface is public and not `require_user`.
        """
        allows_anonymous = bool(self.public_registry.enabled) and not require_user
        if isinstance(self._identity_source, Tokens):
            header = request.headers.get("authorization")
            if header is not None or not allows_anonymous:
                return await authenticate_bearer(self._identity_source, header)
        elif (identity := await _call_identify(self._identity_source, request)) is not None:
            return _parse_identity(identity)
        elif not allows_anonymous:
            raise BadToken("no user is signed in.")
        return Caller(None, {}, get_client_address(request, self._app.http.trusted_proxies))

    def apply_rate_limit(self, caller: Caller) -> None:
        """Count one request by `caller`, or raise `RateLimited`."""
        if caller.actor is None:
            self._anonymous_limiter.acquire(caller.address)
        else:
            self._user_limiter.acquire(caller.actor)

    async def accept_request(self, request: Request, *, require_user: bool = False) -> Caller:
        """Authenticate `request`, count it against the rate limit, and return its sender."""
        caller = await self.authenticate(request, require_user=require_user)
        self.apply_rate_limit(caller)
        return caller

    def get_registry(self, caller: Caller) -> Registry:
        """Return the surfaces whose names may be disclosed to `caller`."""
        return self.public_registry if caller.actor is None else self._app.registry

    def describe_surfaces(self, caller: Caller) -> dict[str, Any]:
        """Return the JSON body that lists the surfaces which `caller` can search."""
        surfaces = self.get_registry(caller).enabled.values()
        return {"surfaces": [surface.to_json() for surface in surfaces]}


async def authenticate_bearer(tokens: Tokens, authorization: str | None) -> Caller:
    """Return the user of an `Authorization` header, or raise `BadToken`."""
    if (claims := tokens.get_recent_claims(authorization)) is None:
        # Verifying a signature is faster than switching threads, but fetching keys blocks.
        if tokens.uses_jwks:
            claims = await run_in_threadpool(tokens.verify, authorization)
        else:
            claims = tokens.verify(authorization)
    return Caller(claims["sub"], claims)


def get_client_address(
    request: Request, trusted_proxies: Sequence[IPv4Network | IPv6Network]
) -> str:
    """Return the IPv4 address or IPv6 network under which an anonymous `request` is counted."""
    address = _parse_address(request.client.host) if request.client else None
    if address is None:
        return "unknown"
    # Each proxy appends its peer, so entries before the last untrusted address may be forged.
    hops = ",".join(request.headers.getlist("x-forwarded-for")).split(",")
    while (
        hops
        and any(address in proxy for proxy in trusted_proxies)
        and (hop := _parse_address(hops.pop()))
    ):
        address = hop
    if isinstance(address, IPv6Address):
        return str(IPv6Network((int(address), _IPV6_PREFIX_LENGTH), strict=False))
    return str(address)


def _parse_address(text: str) -> IPv4Address | IPv6Address | None:
    """Parse an IP address with an optional port. Return None if `text` is invalid."""
    match = _ADDRESS_WITH_PORT.fullmatch(text := text.strip())
    try:
        address = ip_address(match[1] or match[2] if match else text)
    except ValueError:
        return None
    return (address.ipv4_mapped or address) if isinstance(address, IPv6Address) else address


async def _call_identify(identify: Identify, request: Request) -> Identity:
    """Call `identify`, in a thread unless it is a coroutine function, and await its result."""
    is_blocking = not iscoroutinefunction(identify)
    identity = await run_in_threadpool(identify, request) if is_blocking else identify(request)
    return await identity if isawaitable(identity) else identity


def _parse_identity(identity: Identity) -> Caller:
    """Convert the return value of `identify` to a `Caller`, or raise `TypeError`."""
    user_id, claims = identity if isinstance(identity, tuple) else (identity, None)
    # Converted to str, False or a framework's AnonymousUser would look like a signed-in user.
    if not isinstance(user_id, UserId) or isinstance(user_id, bool) or user_id == "":
        raise TypeError(
            "identify must return None, a user id (an int, a UUID or a non-empty str) "
            f"or (id, claims); the id has type {type(user_id).__name__}."
        )
    return Caller(str(user_id), {**(claims or {}), "sub": str(user_id)})
