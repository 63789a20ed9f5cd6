// Translates the component's state to requests for results, counts, facets and suggestions.

import { Pager } from "./pager.js";
import { getFilterName, isBlankSearch } from "./state.js";

export class SearchClient {
  /** The response of the surfaces route. */
  surfaces = [];
  #api;

  constructor(api) {
    this.#api = api;
  }

  /** Returns the surfaces that the tab `type` searches. */
  selectSurfaces(type) {
    return this.surfaces.filter((surface) => (type ? surface.name === type : surface.universal));
  }

  /** Returns the pager of `state`'s results, or of the other matches in the result `within`. */
  createPager(state, within) {
    const type = within?.resourceType ?? state.type;
    const options = { sort: state.sort, within: within?.id };
    return new Pager(this.#api, this.#buildQuery({ ...state, type }, options));
  }

  /** Returns a Map from each counted tab to its `{ value, relation }`. The "All" tab is "". */
  async fetchCounts(state, signal) {
    if (isBlankSearch(state)) return new Map();
    const isUniversal = this.selectSurfaces("").some((surface) => surface.name === state.type);
    const types = new Set(["", isUniversal ? "" : state.type]);
    const fetchTabCounts = async (type) => {
      const page = await this.#fetchPage({ ...state, type }, { total: true }, signal);
      return listCounts(page, type, this.selectSurfaces(type));
    };
    return new Map((await Promise.all([...types].map(fetchTabCounts))).flat());
  }

  /** Returns the facet `name` without its own filters, so that its other values can be added. */
  async fetchFacet(state, name, prefix, signal) {
    const filters = state.filters.filter(([parameter]) => getFilterName(parameter) !== name);
    const options = { facets: name, facetPrefix: prefix };
    const { facets } = await this.#fetchPage({ ...state, filters }, options, signal);
    return facets?.[name] ?? { values: [], exhaustive: true };
  }

  /** Returns the label of a facet's `value`, or null if the user can see no document with it. */
  async fetchLabel(type, name, value) {
    const state = { q: "", type, filters: [[name, value]] };
    const { facets } = await this.#fetchPage(state, { facets: name });
    return facets?.[name]?.values.find((entry) => String(entry.value) === value)?.label ?? null;
  }

  /** Returns the texts that complete or correct `state.q`. */
  async fetchSuggestions(state, signal) {
    if (!state.q.trim()) return [];
    const query = this.#buildQuery(state, {});
    const { suggestions } = await this.#api.sendRequest("suggest", { query, signal });
    return suggestions.map((suggestion) => suggestion.text);
  }

  #fetchPage(state, options, signal) {
    const query = this.#buildQuery(state, { ...options, limit: 1 });
    return this.#api.sendRequest("search", { query, signal });
  }

  /** Omits each of `options` that is empty, or that the server would take for a declared filter. */
  #buildQuery({ q, type, filters }, options) {
    const isFilter = (name) => this.surfaces.some((surface) => surface.filters.includes(name));
    const parameters = Object.entries({ types: type, ...options, timeZone: getTimeZone() });
    return [
      ["q", q],
      ...parameters.filter(([name, value]) => value && !isFilter(name)),
      ...filters,
    ];
  }
}

/** Returns `[tab, count]` pairs for the tab `type` and its `surfaces`, except degraded ones. */
function listCounts({ total, results, degraded }, type, surfaces) {
  if (!total) return [];
  // `byType` is absent if the filters exclude all surfaces but one.
  const byType = total.byType ?? { [results[0]?.resourceType]: total.value };
  const toEntry = ({ name, within }) => {
    const value = Math.min(Object.hasOwn(byType, name) ? byType[name] : 0, total.value);
    // Each surface is counted up to the limit, which applies to its documents and not its groups.
    const isBelowLimit = value < total.value && !within && !degraded.length;
    return [name, { value, relation: isBelowLimit ? "eq" : total.relation }];
  };
  return [[type, total], ...surfaces.filter(({ name }) => !degraded.includes(name)).map(toEntry)];
}

function getTimeZone() {
  const { timeZone } = Intl.DateTimeFormat().resolvedOptions();
  return timeZone === "Etc/Unknown" ? null : timeZone;
}
