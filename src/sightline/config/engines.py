"""The [engine] table of sightline.toml. See docs/how-to/engines.md."""

import dataclasses
from typing import Annotated, Literal, get_args

from pydantic import Field
from pydantic.dataclasses import dataclass

from sightline.config.validation import FORBID_EXTRA_FIELDS, ConfigSection, validate_url
from sightline.errors import BadConfig

TextEngineName = Literal["embedded", "postgres_fts", "meilisearch", "opensearch"]
VectorEngineName = Literal["embedded", "chromadb", "pgvector", "meilisearch"]

EngineKind = Literal["text", "vector"]
RankingRule = Literal["words", "typo", "proximity", "attribute", "sort", "exactness"]

_SERVER_ENGINES = ("meilisearch", "opensearch", "chromadb")


@dataclasses.dataclass(frozen=True)
class EngineEndpoint:
    """The engine and servers of one index, stored with it so that every process can connect.

    The field names are stored JSON keys.
    """

    engine: str = "embedded"
    urls: tuple[str, ...] = ()
    shards: int = 1
    replicas: int = 0

    @property
    def is_meilisearch(self) -> bool:
        """Whether its text engine is a `MultiSearchEngine` and a `SynonymEngine`."""
        return self.engine == "meilisearch"


@dataclass(frozen=True, kw_only=True, config=FORBID_EXTRA_FIELDS)
class ServerSettings(ConfigSection):
    """A Chroma server.

    Args:
        url: Its address.
    """

    section_name = "engine.chromadb"

    url: str


@dataclass(frozen=True, kw_only=True, config=FORBID_EXTRA_FIELDS)
class TypoTolerance(ConfigSection):
    """Meilisearch's typo rules. The lengths are of the word as typed.

    Args:
        enabled: Whether words match with typos. They never do in `exact` columns.
        one_typo: The length from which a word may have one typo.
        two_typos: The length from which it may have two.
        disable_on_words: Words in lowercase ASCII that match without typos.
    """

    section_name = "engine.meilisearch.typo_tolerance"

    enabled: bool = True
    one_typo: Annotated[int, Field(ge=1, le=255)] = 5
    two_typos: Annotated[int, Field(ge=1, le=255)] = 9
    # Meilisearch stores a word normalized, and any other spelling would look like drift.
    disable_on_words: tuple[Annotated[str, Field(pattern="^[a-z0-9]+$")], ...] = ()

    def __post_init__(self) -> None:
        if self.one_typo > self.two_typos:
            raise BadConfig(
                f"{self.section_name}.one_typo is {self.one_typo}, "
                f"but must not exceed two_typos, which is {self.two_typos}."
            )


@dataclass(frozen=True, kw_only=True, config=FORBID_EXTRA_FIELDS)
class MatchSettings(ConfigSection):
    """How Meilisearch matches and ranks. It is stored with each index, by these field names.

    Args:
        ranking_rules: Any of `words`, `typo`, `proximity`, `attribute`, `sort` and `exactness`, in
            order, except that `words` always applies first. `attribute` prefers the title, and then
            the `text` columns in order. Ties descend by time. A requested sort precedes every rule.
    """

    section_name = "engine.meilisearch"

    ranking_rules: tuple[RankingRule, ...] = get_args(RankingRule)
    typo_tolerance: TypoTolerance = dataclasses.field(default_factory=TypoTolerance)


@dataclass(frozen=True, kw_only=True, config=FORBID_EXTRA_FIELDS)
class MeilisearchSettings(MatchSettings):
    """A Meilisearch server. A change to any of its settings builds a new index version.

    Args:
        url: Its address.
    """

    url: str


@dataclass(frozen=True, kw_only=True, config=FORBID_EXTRA_FIELDS)
class ClusterSettings(ConfigSection):
    """An OpenSearch cluster. A change to any of its settings builds a new index version.

    Args:
        url: The address of a node, or a list of them.
        shards: The primary shards of each index.
        replicas: The replicas of each shard.
    """

    section_name = "engine.opensearch"

    url: str | Annotated[tuple[str, ...], Field(min_length=1)]
    shards: Annotated[int, Field(ge=1, le=1024)] = 1
    replicas: Annotated[int, Field(ge=0, le=100)] = 1


@dataclass(frozen=True, kw_only=True, config=FORBID_EXTRA_FIELDS)
class EngineChoice(ConfigSection):
    """One surface's engines, which override those of the [engine] table.

    Args:
        text: The engine of its text index.
        vector: The engine of its vector index.
    """

    section_name = "engine"

    text: TextEngineName | None = None
    vector: VectorEngineName | None = None


@dataclass(frozen=True, kw_only=True, config=FORBID_EXTRA_FIELDS)
class Engine(ConfigSection):
    """The default engines, and the addresses of engine servers.

    See docs/how-to/engines.md. A server's `url`, here and in the other tables, is an http or https
    address in ASCII, with no password, query or fragment. In its path, percent-encode all but
    letters, digits and `-._~:/`.

    Args:
        text: The engine of text indexes.
        vector: The engine of vector indexes.
        path: The directory of the embedded indexes, relative to sightline.toml.
        meilisearch: A dict with the server's `url`, and optionally `ranking_rules` and
            `typo_tolerance`.
        opensearch: A dict with one or several `url`s, and optionally `shards` and `replicas`.
        chromadb: A dict with the server's `url`.

    Raises:
        BadConfig: A field is unknown or invalid, or a URL contains credentials.

    Example:
        Engine(text="meilisearch", meilisearch={"url": "http://localhost:7700"})
    """

    section_name = "engine"

    text: TextEngineName = "embedded"
    vector: VectorEngineName = "embedded"
    path: Annotated[str, Field(pattern=r"^[^\x00]+$")] = ".sightline"
    meilisearch: MeilisearchSettings | None = None
    opensearch: ClusterSettings | None = None
    chromadb: ServerSettings | None = None

    def __post_init__(self) -> None:
        for name in _SERVER_ENGINES:
            if getattr(self, name):
                self.get_endpoint(name)

    def select_engines(self, choice: EngineChoice) -> tuple[TextEngineName, VectorEngineName]:
        """Return the text and vector engines of a surface: those in `choice`, or else the
        defaults.
        """
        return choice.text or self.text, choice.vector or self.vector

    def get_match_settings(self, text_engine: TextEngineName) -> MatchSettings | None:
        """Return the settings by which `text_engine` matches and ranks, or None for its defaults.

        A definition that was stored without settings then equals one with the defaults.
        """
        if text_engine != "meilisearch" or (server := self.meilisearch) is None:
            return None
        settings = MatchSettings(
            ranking_rules=server.ranking_rules, typo_tolerance=server.typo_tolerance
        )
        return None if settings == MatchSettings() else settings

    def get_endpoint(self, engine_name: str) -> EngineEndpoint:
        """Return the endpoint of `engine_name`, or raise `BadConfig` if its URL is missing or
        invalid.
        """
        if engine_name not in _SERVER_ENGINES:
            return EngineEndpoint(engine_name)
        if (server := getattr(self, engine_name)) is None:
            raise BadConfig(f"engine.{engine_name}.url is required.", "Give the server's address.")
        configured_urls = [server.url] if isinstance(server.url, str) else server.url
        urls = tuple(url.strip().rstrip("/") for url in configured_urls)
        for url in urls:
            validate_url(f"engine.{engine_name}.url", url, "the environment")
        if isinstance(server, ClusterSettings):
            return EngineEndpoint(engine_name, urls, server.shards, server.replicas)
        return EngineEndpoint(engine_name, urls)
