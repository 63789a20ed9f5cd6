/** Translates pages into the responses that InstantSearch reads. */

import type { Page, Result } from "../client.js";
import { DEFAULT_HITS_PER_PAGE, type WidgetParameters, type WidgetRequest } from "./requests.js";

const WORD_JOINER = "\u2060"; // invisible
const CHARACTERS_BY_ENTITY: Record<string, string> = {
  "&amp;": "&",
  "&lt;": "<",
  "&gt;": ">",
  "&quot;": '"',
  "&#x27;": "'",
};

/** Marks matches as InstantSearch requires: it escapes the text itself, and then finds the tags. */
class Highlighter {
  readonly #startTag: string;
  readonly #endTag: string;

  constructor({ highlightPreTag = "<em>", highlightPostTag = "</em>" }: WidgetParameters) {
    this.#startTag = highlightPreTag;
    this.#endTag = highlightPostTag;
  }

  /** Returns the highlight of `parts`, of which every second one is a match. */
  markParts(parts: string[]) {
    const marked = parts.map((part, index) => {
      const text = this.#breakTags(part);
      return index % 2 ? this.#startTag + text + this.#endTag : text;
    });
    const matchedWords = parts.filter((_, index) => index % 2);
    return { value: marked.join(""), matchLevel: parts[1] ? "full" : "none", matchedWords };
  }

  /** Keeps a tag that a document's author typed from becoming a highlight. */
  #breakTags(text: string): string {
    // The widgets unescape a highlight again before they split it at `<mark>`.
    const tags = [this.#startTag, this.#endTag, "<mark>", "</mark>"].filter(Boolean);
    return tags.reduce(
      (result, tag) => result.replaceAll(tag, () => [...tag].join(WORD_JOINER)),
      text,
    );
  }
}

/** Returns the unescaped texts of `html`, alternately outside and inside a `<mark>`. */
function splitMarkup(html: string): string[] {
  return html
    .split(/<\/?mark>/)
    .map((part) => part.replace(/&[#\w]+;/g, (entity) => CHARACTERS_BY_ENTITY[entity] ?? entity));
}

function translateResult(result: Result, objectID: string, highlighter: Highlighter) {
  const { safeSnippet, safeTitle, ...fields } = result;
  const snippetParts = splitMarkup(safeSnippet);
  const highlights = Object.fromEntries([
    ...Object.entries(fields)
      .filter(([, value]) => typeof value === "string")
      .map(([name, value]) => [name, highlighter.markParts([String(value)])]),
    ...(safeTitle ? [["title", highlighter.markParts(splitMarkup(safeTitle))]] : []),
    ["snippet", highlighter.markParts(snippetParts)],
  ]);
  return {
    ...fields,
    objectID,
    snippet: snippetParts.join(""),
    _highlightResult: highlights,
    _snippetResult: highlights,
  };
}

export function translatePage(page: Page, request: WidgetRequest, processingTimeMS: number) {
  const { indexName, params = {}, facet } = request;
  const highlighter = new Highlighter(params);
  const facets = Object.entries(page.facets ?? {});
  const exhaustiveFacetsCount = facets.every(([, { exhaustive }]) => exhaustive);
  if (facet !== undefined) {
    const facetHits = (page.facets?.[facet]?.values ?? []).map(({ value, count, label }) => {
      const parts = splitAtPrefix(label ?? String(value), params.facetQuery ?? "");
      return { value: String(value), count, highlighted: highlighter.markParts(parts).value };
    });
    return { facetHits, exhaustiveFacetsCount, processingTimeMS };
  }
  const { hitsPerPage = DEFAULT_HITS_PER_PAGE, page: pageIndex = 0, query = "" } = params;
  const hits = page.results.slice(0, hitsPerPage).map((result) => {
    const objectID = indexName.includes(",") ? `${result.resourceType}:${result.id}` : result.id;
    return translateResult(result, objectID, highlighter);
  });
  const nbHits = page.total?.value ?? 0;
  const exhaustiveNbHits = page.total?.relation === "eq";
  // By relevance, inexact matches follow those that an exact total counts.
  const knownPageCount = hits.length && exhaustiveNbHits ? pageIndex + 1 + Number(page.hasMore) : 0;
  return {
    index: indexName,
    query,
    params: "",
    hits,
    hitsPerPage,
    page: pageIndex,
    nbHits,
    nbPages: hitsPerPage && Math.max(Math.ceil(nbHits / hitsPerPage), knownPageCount),
    exhaustiveNbHits,
    exhaustiveFacetsCount,
    facets: Object.fromEntries(
      facets.map(([name, { values }]) => [
        name,
        Object.fromEntries(values.map(({ value, count }) => [value, count])),
      ]),
    ),
    facets_stats: Object.fromEntries(
      facets
        .filter(([, { min }]) => typeof min === "number")
        .map(([name, { min, max }]) => [name, { min, max }]),
    ),
    degraded: page.degraded,
    processingTimeMS,
  };
}

/** Splits `text` around the first word that starts with `prefix`, if there is one. */
function splitAtPrefix(text: string, prefix: string): string[] {
  const start = ` ${text}`.toLowerCase().indexOf(` ${prefix.toLowerCase()}`);
  const end = start + prefix.length;
  return prefix && start >= 0
    ? [text.slice(0, start), text.slice(start, end), text.slice(end)]
    : [text];
}
