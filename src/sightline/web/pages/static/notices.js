// The error, degraded and empty states of the result list.

import { createButton, h } from "./dom.js";

const DEGRADED_MESSAGES = {
  backfill: "The index is still being built, so results may be missing.",
  outdated: "Search is being updated, so results may be missing.",
  freshness: "The latest changes may not be here yet.",
  semantic: "Search by meaning is unavailable or behind, so some results match by words alone.",
  reranking: "The best result may not be first just now.",
  standby: "These results come from a read replica, and may be out of date.",
  incomplete: "The search stopped early. There may be more results.",
};
const SYNTAX_EXAMPLES = [
  { q: '"turn it off"', note: "Just this phrase" },
  { q: "disk -usb", note: "Without a word" },
  { q: "cat OR dog", note: "Either word" },
];

export function renderErrorNotice(error, onRetry) {
  const [title, detail] = {
    401: ["You are not signed in, or your session has expired.", ""],
    422: ["That search was not understood.", error.message],
    429: ["Too many searches for now.", "Wait a moment."],
  }[error.status] ?? ["Search is not working just now.", error.message];
  const text = h("p", {}, h("strong", {}, title), " ", detail);
  return h(
    "div.notice.error",
    { role: "alert" },
    text,
    createButton("secondary", "Try again", onRetry),
  );
}

export function renderSlowNotice(onRetry) {
  const text = h("p", {}, h("strong", {}, "The server is slow to respond."), " Still waiting…");
  return h("div.notice", { role: "alert" }, text, createButton("secondary", "Try again", onRetry));
}

/** A member of the set `reasons` that is not in DEGRADED_MESSAGES names an unavailable surface. */
export function renderDegradedNotice(reasons, getLabel, onRetry) {
  const formatReason = (reason) =>
    Object.hasOwn(DEGRADED_MESSAGES, reason)
      ? DEGRADED_MESSAGES[reason]
      : `${getLabel(reason)} results are unavailable just now.`;
  const text = h("p", {}, [...reasons].map(formatReason).join(" "));
  return (
    reasons.size > 0 &&
    h("div.notice", { role: "status" }, text, createButton("secondary", "Try again", onRetry))
  );
}

export function renderNoResults({ q, type, filters }, isDegraded, onClearFilters) {
  const title = isDegraded ? "Nothing found so far" : "No results";
  return h(
    "div.empty",
    {},
    h("p.heading", {}, title, q.trim() && [" for “", h("bdi", {}, q.trim()), "”"]),
    type || filters.length
      ? createButton("secondary", filters.length ? "Clear filters" : "Look in All", onClearFilters)
      : !isDegraded && h("p", {}, "Try fewer words, or different ones."),
  );
}

export function renderExamples(examples = SYNTAX_EXAMPLES, onSelect) {
  const renderExample = ({ note, ...change }) =>
    h(
      "li",
      {},
      createButton("example", [h("code", {}, change.q), h("span", {}, note)], () =>
        onSelect(change),
      ),
    );
  return h(
    "div.examples",
    {},
    h("p", {}, "Try a search"),
    h("ul", {}, examples.map(renderExample)),
  );
}
