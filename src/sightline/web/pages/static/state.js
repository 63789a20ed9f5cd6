// The component's state, and its encoding as URL query parameters.

export const DATE_FILTERS = ["after", "before"];
const FILTER_PREFIX = "f.";
// Restoring a scroll index fetches every page before it.
const MAX_SCROLL_INDEX = 1000;

export const DEFAULT_STATE = Object.freeze({
  q: "",
  type: "",
  sort: "relevance",
  filters: [], // [parameter, value] pairs, including `before`, `after`, `is` and `price.gte`
  at: 0, // the index of the first result in the viewport
  open: null, // { resourceType, id, passage }; see `getPassageId`
});

function serializeState({ q, type, sort, filters, at, open }) {
  const pairs = [
    ["q", q],
    ["type", type],
    ["sort", sort === DEFAULT_STATE.sort ? "" : sort],
    ...filters.map(([name, value]) => [FILTER_PREFIX + name, value]),
    ["at", at],
    ["open", open && `${open.resourceType}/${open.id}`],
    ["passage", open?.passage],
  ];
  return new URLSearchParams(pairs.filter(([, value]) => value));
}

export function parseState(parameters) {
  const [, resourceType, id] = /^([\w-]+)\/(.*)$/s.exec(parameters.get("open") ?? "") ?? [];
  return {
    q: parameters.get("q") ?? "",
    type: parameters.get("type") ?? "",
    sort: parameters.get("sort") || DEFAULT_STATE.sort,
    filters: [...parameters]
      .filter(([name]) => name.startsWith(FILTER_PREFIX))
      .map(([name, value]) => [name.slice(FILTER_PREFIX.length), value]),
    at: Math.min(Math.max(parseInt(parameters.get("at"), 10) || 0, 0), MAX_SCROLL_INDEX),
    open: resourceType ? { resourceType, id, passage: parameters.get("passage") } : null,
  };
}

/** Returns the page's query parameters, with those of `state` in place of any earlier state's. */
export function mergeIntoAddress(state) {
  const isStateParameter = (name) =>
    name.startsWith(FILTER_PREFIX) || ["q", "type", "sort", "at", "open", "passage"].includes(name);
  const parameters = [...new URLSearchParams(location.search)];
  const otherParameters = parameters.filter(([name]) => !isStateParameter(name));
  return new URLSearchParams([...otherParameters, ...serializeState(state)]);
}

/** Returns whether two states are equal apart from `at` and `open`. */
export function isSameSearch(state, otherState) {
  const getSearchKey = (state) => String(serializeState({ ...state, at: 0, open: null }));
  return getSearchKey(state) === getSearchKey(otherState);
}

/** Returns whether `state` asks for nothing. With only a type or a sort, it browses. */
export function isBlankSearch({ q, type, sort, filters }) {
  return !(q.trim() || type || filters.length) && sort === DEFAULT_STATE.sort;
}

/** Returns the filter's name in a parameter such as "price.gte". */
export function getFilterName(parameter) {
  return parameter.split(".")[0];
}

/** Returns the sorts that exclude none of `surfaces`. */
export function listSorts(surfaces) {
  const isShared = (name) => surfaces.every((surface) => surface.sorts.includes(name));
  return [
    DEFAULT_STATE.sort,
    ...(surfaces.some((surface) => surface.dated) ? ["newest", "oldest"] : []),
    ...(surfaces[0]?.sorts.filter(isShared) ?? []),
  ];
}
