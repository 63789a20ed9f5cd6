// Renders one result and its inner hits: the other matches in its group or document.

import { waitWithNotice } from "./api.js";
import { createButton, h, setChildren } from "./dom.js";
import { formatDate, formatTimecode } from "./format.js";
import { renderDegradedNotice, renderErrorNotice, renderSlowNotice } from "./notices.js";
import { snippetToNodes, snippetToText } from "./sanitize.js";

const NAME_FIELD = /(?:^(?:name|title)|_(?:name|title)|Name|Title)$/;

/** `view` holds the component's callbacks; see `#view` in sightline-search.js. */
export function renderResult(result, view) {
  const actions = view
    .getActions(result)
    .map(({ label, run }) => createButton("text-button", label, run));
  const innerHitLabel = view.getInnerHitLabel(result);
  const innerHits = innerHitLabel ? renderInnerHits(result, view, innerHitLabel) : {};
  // A result with no body has its title as its snippet.
  const isTitleOnly = !result.citation && snippetToText(result.safeSnippet) === result.title;
  const titleNodes = isTitleOnly ? snippetToNodes(result.safeSnippet) : result.title;
  const title = result.title && h("span.title", { dir: "auto" }, titleNodes);
  const snippet = !isTitleOnly && renderSnippet(result);
  return h(
    "li.hit",
    { part: "result" },
    renderLink(result, view, renderMetadata(result, view), title, snippet),
    (innerHits.toggle || actions.length > 0) &&
      h(
        "div.actions",
        {},
        innerHits.toggle,
        actions.length > 0 && h("span.custom-actions", {}, actions),
      ),
    innerHits.panel,
  );
}

export function renderMetadata(result, view) {
  const { resourceType, createdAt, partial } = result;
  return h(
    "span.metadata",
    {},
    h("span.type", {}, view.getLabel(resourceType)),
    view
      .getByline(result)
      .filter(Boolean)
      .map((text) => h("bdi", {}, String(text))),
    createdAt && h("time", { datetime: createdAt }, formatDate(createdAt)),
    partial === true && h("span.partial", {}, "Some words are missing"),
  );
}

/** `heading` replaces the citation's own, to add highlights. */
export function renderCitation(citation, heading = citation?.heading) {
  const { startSeconds, page } = citation ?? {};
  return [
    startSeconds != null && h("span.citation.timecode", {}, formatTimecode(startSeconds)),
    page != null && h("span.citation", {}, `Page ${page}`),
    heading && h("bdi.citation", {}, heading),
  ];
}

/** Returns the `show` values, including those nested one level, whose key matches NAME_FIELD. */
export function getDefaultByline({ title, ...fields }) {
  const flattenEntry = (entry) =>
    entry[1] && typeof entry[1] === "object" ? Object.entries(entry[1]) : [entry];
  const entries = Object.entries(fields).flatMap(flattenEntry);
  return entries
    .filter(([name, value]) => NAME_FIELD.test(name) && typeof value === "string")
    .map(([, value]) => value);
}

/** Returns a string that identifies a result, or one passage of a chunked result. */
export function getResultKey({ resourceType, id, citation, safeSnippet }) {
  return JSON.stringify([resourceType, id, citation && [citation, safeSnippet]]);
}

/** Returns a short hash that identifies the passage of a chunked result, or else null. */
export function getPassageId(result) {
  if (!result.citation) return null;
  const addCharacter = (hash, character) => (Math.imul(hash, 31) + character.codePointAt(0)) >>> 0;
  return [...getResultKey(result)].reduce(addCharacter, 0).toString(36);
}

/** If the snippet starts with the cited heading, that is shown only as the citation. */
function renderSnippet({ citation, safeSnippet, title }) {
  const heading = citation?.heading;
  const text = snippetToText(safeSnippet);
  const isRepeated = heading && text.startsWith(heading) && !text[heading.length]?.trim();
  const headingEnd = isRepeated ? heading.length : 0;
  const headingNodes = isRepeated ? snippetToNodes(safeSnippet, 0, headingEnd) : heading;
  const isTitle = heading === title && text !== heading;
  return h(
    "span.snippet",
    {},
    renderCitation(citation, isTitle ? null : headingNodes),
    h("span", { dir: "auto" }, snippetToNodes(safeSnippet, headingEnd)),
  );
}

function renderLink(result, view, ...content) {
  const onclick = (event) => {
    if (event.ctrlKey || event.metaKey || event.shiftKey) return;
    event.preventDefault();
    view.openResult(result);
  };
  return h("a.link", { href: view.getHref(result), rel: "noreferrer", onclick }, content);
}

function renderInnerHits(result, view, label) {
  const [list, footer] = [h("ol"), h("div.footer", { "aria-live": "polite" })];
  const panel = h("div.inner-hits", { hidden: true }, list, footer);
  let currentPager;

  async function loadNextPage() {
    const [pager, hadFocus] = [currentPager, footer.matches(":focus-within")];
    setChildren(footer, "Searching…");
    try {
      const page = await waitWithNotice(pager.fetchPages(), () => {
        if (!pager.isAborted) setChildren(footer, renderSlowNotice(startSearch));
      });
      const hits = page.filter((hit) => getResultKey(hit) !== getResultKey(result));
      const renderHeading = (hit) => !hit.citation && renderMetadata(hit, view);
      const rows = hits.map((hit) =>
        h("li", {}, renderLink(hit, view, renderHeading(hit), renderSnippet(hit))),
      );
      list.append(...rows);
      const emptyMessage = !list.children.length && !pager.degraded.size && "Nothing else matches.";
      setChildren(
        footer,
        renderDegradedNotice(pager.degraded, view.getLabel, startSearch),
        pager.hasMore ? createButton("text-button", "More", loadNextPage) : emptyMessage,
      );
      if (hadFocus) (rows[0]?.firstChild ?? toggle).focus();
    } catch (error) {
      if (!pager.isAborted) setChildren(footer, renderErrorNotice(error, loadNextPage));
    }
  }

  function startSearch() {
    currentPager?.abort();
    currentPager = view.createInnerHitPager(result);
    setChildren(list);
    loadNextPage();
  }

  const toggle = createButton("text-button.disclosure", label, () => {
    panel.hidden = !panel.hidden;
    toggle.ariaExpanded = String(!panel.hidden);
    if (!panel.hidden) startSearch();
  });
  toggle.ariaExpanded = "false";
  return { toggle, panel };
}
