/** Translates the requests of InstantSearch into search parameters. */

import type { Filters, SearchParameters } from "../client.js";

/** A conjunction, each of whose nested lists is a disjunction. */
type Conditions = string | readonly (string | readonly string[])[];
type FilterLists = Record<string, string[]>;

export interface WidgetParameters {
  query?: string;
  page?: number;
  hitsPerPage?: number;
  facets?: string | readonly string[];
  maxValuesPerFacet?: number;
  facetFilters?: Conditions;
  numericFilters?: Conditions;
  filters?: string;
  tagFilters?: Conditions;
  highlightPreTag?: string;
  highlightPostTag?: string;
  facetQuery?: string;
  maxFacetHits?: number;
}

export interface WidgetRequest {
  /** Surfaces, separated by commas, then optionally a slash and a sort: `product/cheapest`. */
  indexName: string;
  params?: WidgetParameters;
  /** The facet whose values to search, in place of documents. */
  facet?: string;
}

export const DEFAULT_HITS_PER_PAGE = 20;
const DEFAULT_FACET_HITS = 10;
const SUFFIXES_BY_OPERATOR: Record<string, string[]> = {
  "<": [".lt"],
  "<=": [".lte"],
  "=": [".gte", ".lte"],
  ">=": [".gte"],
  ">": [".gt"],
  "!=": [".not"],
};

/** The widgets' filters are added to `defaultFilters`, except that an OR replaces that facet's. */
export function translateRequest(
  request: WidgetRequest,
  defaultFilters: Filters = {},
): SearchParameters {
  const { params = {}, facet } = request;
  // Ignoring a filter would show results that the page did not ask for.
  for (const name of ["filters", "tagFilters"] as const) {
    if (params[name]?.length) {
      throw new RangeError(`${name} is not supported; use facetFilters or numericFilters`);
    }
  }
  const [types = "", sort] = request.indexName.split("/");
  const filters: FilterLists = {};
  for (const [name, value] of Object.entries(defaultFilters)) {
    if (name.includes(".") && value !== undefined) {
      filters[name] = [value].flat().map(String);
    }
  }
  addFacetFilters(filters, params.facetFilters);
  addNumericFilters(filters, params.numericFilters);
  const common = {
    q: params.query,
    types: types.split(","),
    sort,
    filters: { ...defaultFilters, ...filters },
  };
  if (facet !== undefined) {
    const facetLimit = params.maxFacetHits ?? DEFAULT_FACET_HITS;
    return { ...common, limit: 1, facets: [facet], facetPrefix: params.facetQuery, facetLimit };
  }
  const facets = [...new Set([params.facets ?? []].flat())];
  const { hitsPerPage = DEFAULT_HITS_PER_PAGE, page = 0 } = params;
  return {
    ...common,
    limit: Math.max(hitsPerPage, 1), // The request for a refined facet's counts has 0.
    page: page + 1,
    total: true,
    facets,
    facetLimit: facets.length ? params.maxValuesPerFacet : undefined,
  };
}

function listDisjunctions(conditions: Conditions = []): string[][] {
  const items = typeof conditions === "string" ? [conditions] : conditions;
  return items.map((item) => [item].flat()).filter((operands) => operands.length);
}

function addValue(filters: FilterLists, name: string, value: string): void {
  filters[name] = [...(Object.hasOwn(filters, name) ? (filters[name] ?? []) : []), value];
}

/** Adds conditions such as `brand:Acme`. A minus negates the value, unless it is escaped. */
function addFacetFilters(filters: FilterLists, conditions?: Conditions): void {
  for (const disjunction of listDisjunctions(conditions)) {
    const operands = disjunction.map((text) => {
      const [, name, minus, value] = /^([^:]+):(-?)(.*)$/s.exec(text) ?? [];
      if (name === undefined || value === undefined) {
        throw new RangeError(`facetFilters: ${JSON.stringify(text)} is not NAME:VALUE`);
      }
      return { name, isNegated: Boolean(minus), value: value.replace(/^\\-/, "-") };
    });
    const isAnyOf = operands.length > 1;
    const isUnsupported = operands.some(
      ({ name, isNegated }) =>
        isNegated || name !== operands[0]?.name || Object.hasOwn(filters, name),
    );
    if (isAnyOf && isUnsupported) {
      throw new RangeError(
        `facetFilters: ${disjunction} must be the only OR of one facet's values`,
      );
    }
    for (const { name, isNegated, value } of operands) {
      addValue(filters, name + (isAnyOf ? "" : isNegated ? ".not" : ".all"), value);
    }
  }
}

/** Adds conditions such as `price>=10`. Of two bounds of one kind, the stricter is kept. */
function addNumericFilters(filters: FilterLists, conditions?: Conditions): void {
  for (const disjunction of listDisjunctions(conditions)) {
    const text = disjunction.join(" OR ");
    const [, name, operator = "", value] = /^([\w-]+) *([<>!]?=|[<>]) *(\S+)$/.exec(text) ?? [];
    if (name === undefined || value === undefined) {
      throw new RangeError(`numericFilters: ${JSON.stringify(text)} is not one comparison`);
    }
    for (const suffix of SUFFIXES_BY_OPERATOR[operator] ?? []) {
      addValue(filters, name + suffix, value);
      if (suffix !== ".not") {
        const direction = suffix.startsWith(".lt") ? 1 : -1;
        filters[name + suffix]?.sort((a, b) => direction * (Number(a) - Number(b))).splice(1);
      }
    }
  }
}
