"""The [database], [auth], [http], [limits] and [upkeep] tables of sightline.toml."""

import re
from ipaddress import IPv4Network, IPv6Network, ip_network
from pathlib import Path
from typing import Annotated, Any
from urllib.parse import urlsplit

from pydantic import AfterValidator, BeforeValidator, Field, NonNegativeInt, PositiveInt
from pydantic.dataclasses import dataclass

from sightline.config import sql_lexer
from sightline.config.registry import USER_PLACEHOLDERS
from sightline.config.validation import FORBID_EXTRA_FIELDS, ConfigSection
from sightline.errors import BadConfig, quote_value

Seconds = Annotated[float, Field(ge=0.001, le=86_400)]


@dataclass(frozen=True, kw_only=True, config=FORBID_EXTRA_FIELDS)
class DatabaseSettings(ConfigSection):
    """The connection to Postgres. In Python these are arguments of `Sightline` itself.

    Args:
        url: A libpq URL. SIGHTLINE_DATABASE_URL overrides it.
        prepare: Whether searches use prepared statements. By default they do on a direct
            connection, and not through a pooler.
        allow_standby: Whether to search a standby, whose data may be stale.
    """

    section_name = "database"

    url: str | None = None
    prepare: bool | None = None
    allow_standby: bool = False


def is_secure_url(text: str) -> bool:
    """Return whether `text` is an https URL, or an http URL on loopback."""
    try:
        url = urlsplit(text)
    except ValueError:
        return False
    is_loopback = url.hostname in ("localhost", "127.0.0.1", "::1")
    return bool(url.hostname) and (url.scheme == "https" or (url.scheme == "http" and is_loopback))


def _normalize_resource_url(url: str) -> str:
    if not is_secure_url(url) or set("?#") & set(url):
        raise BadConfig(
            "auth.resource_url must be an https address, unless on loopback, with no query.",
            "Write the URL at which clients reach the API, such as https://search.example.com.",
        )
    return url.rstrip("/")


@dataclass(frozen=True, kw_only=True, config=FORBID_EXTRA_FIELDS)
class Auth(ConfigSection):
    """Which tokens the HTTP API accepts, and which users may search.

    See docs/reference/searching.md#tokens.

    Args:
        jwks_url: The URL of the keys that sign tokens: https, unless on loopback. It requires
            `audience`, since the same keys may sign tokens for other applications.
        issuer: The required `iss` claim.
        audience: The required `aud` claim.
        resource_url: The API's public URL, with the path of a mount, for OAuth clients. A token's
            `aud` may then also be this URL or an MCP URL under it. Without it, the OAuth metadata
            has the request's scheme and host.
        oauth_scopes: The scopes that OAuth clients are told to request. Sightline does not check
            them; an access rule can, in `:claims`.
        active: A SQL condition on `:actor`. Unless it is true, the user finds and opens nothing.

    Raises:
        BadConfig: `active` is malformed, or `jwks_url` lacks `audience` or is neither https nor on
            loopback.

    Example:
        Auth(active="EXISTS (SELECT FROM users WHERE id = :actor AND NOT banned)")
    """

    section_name = "auth"

    jwks_url: str | None = None
    issuer: str | None = None
    audience: str | None = None
    resource_url: Annotated[str, AfterValidator(_normalize_resource_url)] | None = None
    oauth_scopes: tuple[Annotated[str, Field(pattern=r"^[!#-\[\]-~]+$")], ...] = ()  # RFC 6749
    active: str | None = None

    def __post_init__(self) -> None:
        if self.active is not None:
            sql_lexer.validate_fragment("auth.active", self.active, USER_PLACEHOLDERS)
        if self.jwks_url is not None:
            if not is_secure_url(self.jwks_url):
                raise BadConfig("auth.jwks_url must be an https address, unless on loopback.")
            if not (self.audience or "").strip():
                raise BadConfig(
                    "auth.jwks_url requires auth.audience: the same keys may sign tokens for "
                    "other applications.",
                    "Set auth.audience to the 'aud' claim of your tokens. "
                    'On Supabase it is "authenticated".',
                )


_ORIGIN = re.compile(r"[a-z][a-z\d+.-]*://([a-z\d_.-]+|\[[a-f\d:]+\])(:\d{1,5})?", re.ASCII)
_DEFAULT_PORT = re.compile(r"(http://.*):80|(https://.*):443")


def _normalize_origin(value: str) -> str:
    """Return the origin `value` as a browser sends it, or raise `BadConfig`."""
    origin = value.lower().removesuffix("/")
    if not _ORIGIN.fullmatch(origin):
        raise BadConfig(
            f"http.origins: {quote_value(value.rpartition('@')[2])} is not an exact origin.",
            "Write https://app.example.com: a scheme, an ASCII host and any port, with no *.",
        )
    default_port_match = _DEFAULT_PORT.fullmatch(origin)
    return default_port_match[1] or default_port_match[2] if default_port_match else origin


def _parse_proxy_network(value: object) -> IPv4Network | IPv6Network:
    """Return the address or network `value`, or raise `BadConfig` if it is invalid or matches
    all.
    """
    try:
        network = ip_network(str(value))
    except ValueError as error:
        raise BadConfig(f"http.trusted_proxies: {error}.", "Write 10.0.0.0/8 or ::1.") from None
    if not network.prefixlen:
        raise BadConfig(f"http.trusted_proxies: {network} would let any client forge its address.")
    return network


@dataclass(frozen=True, kw_only=True, config=FORBID_EXTRA_FIELDS)
class Http(ConfigSection):
    """The HTTP API's address, CORS origins and trusted proxies.

    Args:
        host: The address on which `sightline serve` listens.
        port: Its port. 0 selects a free one.
        origins: The exact origins whose pages may call the API and `/mcp`, with no wildcard.
        trusted_proxies: The addresses or networks whose X-Forwarded-For header is trusted.

    Raises:
        BadConfig: An origin is not exact, or a network is malformed or matches every address.

    Example:
        Http(origins=["https://app.example.com"], trusted_proxies=["10.0.0.0/8"])
    """

    section_name = "http"

    host: Annotated[str, Field(pattern=r"^[A-Za-z0-9_.:%-]+$")] = "127.0.0.1"
    port: Annotated[int, Field(ge=0, le=65535)] = 8000
    origins: tuple[Annotated[str, AfterValidator(_normalize_origin)], ...] = ()
    trusted_proxies: tuple[
        Annotated[IPv4Network | IPv6Network, BeforeValidator(_parse_proxy_network)], ...
    ] = ()


@dataclass(frozen=True, kw_only=True, config=FORBID_EXTRA_FIELDS)
class Limits(ConfigSection):
    """Size limits and timeouts. A request that exceeds a size is a `bad_request`.

    See also docs/reference/limits.md.

    Args:
        searches_per_minute: The HTTP and MCP requests of each user or anonymous address, beyond
            which they get a 429. The processes of one `serve` share the count; separate servers do
            not. 0 is unlimited.
        query_characters: The length of a query.
        filter_values: The number of values of one filter. `NAME.all` takes at most 100.
        value_characters: The length of a filter value or a user id.
        page_size: The number of results in a page.
        document_characters: The length of a document's title and text together. A longer row is
            quarantined. Long content counts separately, and is refused.
        rejected_candidates: The candidates that Postgres may reject in one search, which then stops
            as `incomplete`.
        max_counted_matches: The authorized matches that totals, facets and page numbers reach.
        search_seconds: The timeout of each statement of a search, which then fails. A page that has
            taken as long stops as `incomplete`.
        slow_surface_seconds: How long a slow surface may delay the results of the others.
        worker_seconds: The timeout of any other statement, engine write or embedding batch. The
            worker then splits its batch and continues.
        freshness_seconds: How long a search waits for a `sync_on_write` surface to be indexed.

    Raises:
        BadConfig: A field is unknown or out of range.

    Example:
        Limits(search_seconds=2, page_size=100)
    """

    section_name = "limits"

    searches_per_minute: NonNegativeInt = 1200
    query_characters: PositiveInt = 1000
    filter_values: PositiveInt = 1000
    value_characters: PositiveInt = 2000
    page_size: PositiveInt = 50
    document_characters: Annotated[int, Field(gt=0, le=100_000_000)] = 1_000_000
    rejected_candidates: PositiveInt = 20_000
    max_counted_matches: PositiveInt = 10_000
    search_seconds: Seconds = 5
    slow_surface_seconds: Seconds = 1.5
    worker_seconds: Seconds = 60
    freshness_seconds: Seconds = 1


Key = Annotated[str, BeforeValidator(lambda value: str(value) if type(value) is int else value)]


@dataclass(frozen=True, kw_only=True, config=FORBID_EXTRA_FIELDS)
class Probe(ConfigSection):
    """Searches that a new index version must pass before it serves.

    Args:
        surface: The surface to search.
        user: The id of the user who searches.
        q: The query.
        finds: The keys that must be among the first 50 results. If there are none, any result
            passes.
    """

    section_name = "upkeep.probes"

    # The field names are stored JSON keys.
    surface: str
    user: Key
    q: str
    finds: tuple[Key, ...] = ()


@dataclass(frozen=True, kw_only=True, config=FORBID_EXTRA_FIELDS)
class AccessCase(ConfigSection):
    """An assertion that `user` may, or may not, read the document `key` of `surface`."""

    section_name = "an access case"

    surface: str
    user: Key
    key: Key
    visible: bool
    claims: dict[str, Any] | None = None


@dataclass(frozen=True, kw_only=True, config=FORBID_EXTRA_FIELDS)
class Upkeep(ConfigSection):
    """Settings of erasure, rebuilds and idle workers.

    Args:
        erasure_seconds: The deadline of an erasure, from its request.
        scrub_hours: The deadline for scrubbing index files after a `gdpr` or `redacted` erasure.
        ledger_days: How long a ledger entry is retained, unless it is open or awaits a scrub. Rules
            and tombstones are never pruned.
        rollback_hours: How long a replaced index version is retained.
        rebuild_rows_per_second: The maximum read rate of a rebuild. 0 is unlimited.
        idle_poll_seconds: How long an idle worker stays disconnected. 0 keeps it connected.
        probes: Searches that a new version must pass before it is served.
        access_cases: A file of docs/how-to/repair.md#access-cases that a new index version must
            pass, relative to sightline.toml.

    Raises:
        BadConfig: A field is unknown or out of range.

    Example:
        Upkeep(probes=[{"surface": "message", "user": 1, "q": "mount"}])
    """

    section_name = "upkeep"

    erasure_seconds: Seconds = 60
    scrub_hours: Annotated[float, Field(ge=0, le=100_000)] = 24
    ledger_days: Annotated[float, Field(ge=0, le=100_000)] = 90
    rollback_hours: Annotated[float, Field(ge=0, le=100_000)] = 48
    rebuild_rows_per_second: NonNegativeInt = 20_000
    idle_poll_seconds: Annotated[float, Field(ge=0, le=604_800)] = 0
    probes: tuple[Probe, ...] = ()
    access_cases: Path | None = None
