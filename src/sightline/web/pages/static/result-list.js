// The result list, with infinite scrolling.

import { waitWithNotice } from "./api.js";
import { createButton, h, setChildren } from "./dom.js";
import { formatCount } from "./format.js";
import { renderDegradedNotice, renderErrorNotice, renderSlowNotice } from "./notices.js";
import { getResultKey, renderResult } from "./result-item.js";

const REMOVAL_ANIMATION_MS = 600;

export class ResultList {
  #header = h("div");
  #list = h("ol.hits", { "aria-label": "Results" });
  #footer = h("div");
  #moreButton = createButton("secondary.more", "More results", () => this.#loadNextPage(), {
    hidden: true,
  });
  #countLabel = h("p.count", { role: "status", part: "count" });
  element = h(
    "div.results",
    { part: "results" },
    this.#header,
    this.#list,
    this.#footer,
    this.#moreButton,
    this.#countLabel,
  );
  #endObserver = new IntersectionObserver(
    (entries) => entries.at(-1).isIntersecting && this.#loadNextPage(),
    { rootMargin: "400px" },
  );
  #pager = null;
  #renderEmptyState = null;
  #loadingPager = null;
  #view;

  constructor(view) {
    this.#view = view;
  }

  get length() {
    return this.#list.children.length;
  }

  /** The index of the first result in the viewport. */
  get scrollIndex() {
    return Math.max(
      [...this.#list.children].findIndex((row) => row.getBoundingClientRect().bottom > 1),
      0,
    );
  }

  set scrollIndex(index) {
    if (index) this.#list.children[Math.min(index, this.length - 1)]?.scrollIntoView();
  }

  set busy(isBusy) {
    this.element.ariaBusy = String(isBusy);
  }

  /** Replaces the results with `node`. */
  showMessage(node) {
    this.#pager = null;
    this.#moreButton.hidden = true;
    for (const section of [this.#list, this.#footer, this.#countLabel]) setChildren(section);
    setChildren(this.#header, node);
  }

  /** Renders the results of `pager`, or `renderEmptyState(isDegraded)` if it has none. */
  showResults(pager, renderEmptyState) {
    const focusedIndex = [...this.#list.children].findIndex((row) => row.matches(":focus-within"));
    [this.#pager, this.#renderEmptyState] = [pager, renderEmptyState];
    setChildren(
      this.#list,
      pager.results.map((result) => renderResult(result, this.#view)),
    );
    this.#renderHeaderAndFooter();
    if (focusedIndex >= 0) this.#focusRow(Math.min(focusedIndex, this.length - 1));
  }

  /** Collapses the rows that are not in `remainingResults`, so that their removal is visible. */
  async animateRemoval(remainingResults) {
    if (matchMedia("(prefers-reduced-motion: reduce)").matches) return;
    const remainingKeys = new Set(remainingResults.map(getResultKey));
    const removedRows = [...this.#list.children].filter(
      (_, index) => !remainingKeys.has(getResultKey(this.#pager.results[index])),
    );
    const collapseRow = (row) => {
      row.classList.add("removing");
      const height = `${row.offsetHeight}px`;
      const keyframes = [
        { height },
        { height, opacity: 1, offset: 0.4 },
        { height: 0, opacity: 0 },
      ];
      const timing = { duration: REMOVAL_ANIMATION_MS, easing: "ease-in-out", fill: "forwards" };
      return row.animate(keyframes, timing).finished;
    };
    await Promise.allSettled(removedRows.map(collapseRow));
  }

  /** Moves the focus by `offset` links. Returns false if there is no such link. */
  moveFocus(offset) {
    const links = [...this.#list.querySelectorAll("a.link")].filter((link) => link.offsetParent);
    const { activeElement } = this.element.getRootNode();
    const currentLink = links.includes(activeElement)
      ? activeElement
      : activeElement?.closest(".hit")?.firstChild;
    const nextLink = links[links.indexOf(currentLink) + offset];
    nextLink?.focus();
    return Boolean(nextLink);
  }

  /** Focuses the row of `result`, if there is one, without scrolling. */
  focusResult({ resourceType, id }) {
    const isSame = (other) => other.resourceType === resourceType && other.id === id;
    const index = this.#pager?.results.findIndex(isSame) ?? -1;
    if (index >= 0) this.#focusRow(index);
  }

  #focusRow(index) {
    if (index < 0) this.#view.focusSearchBox();
    else this.#list.children[index].firstChild.focus({ preventScroll: true });
  }

  #renderHeaderAndFooter() {
    const { degraded, hasMore, isIncomplete } = this.#pager;
    const { getLabel, retrySearch } = this.#view;
    setChildren(this.#header, renderDegradedNotice(degraded, getLabel, retrySearch));
    setChildren(this.#footer, !this.length && this.#renderEmptyState(degraded.size > 0));
    setChildren(this.#countLabel, formatCount(this.length, "result"), hasMore && " so far");
    this.#countLabel.classList.toggle("visually-hidden", !this.length);
    this.#moreButton.hidden = !hasMore;
    // A new observation fires the callback even if the button never left the viewport.
    this.#endObserver.disconnect();
    if (hasMore && !isIncomplete) this.#endObserver.observe(this.#moreButton);
  }

  async #loadNextPage() {
    const pager = this.#pager;
    if (!pager?.hasMore || pager.isAborted || this.#loadingPager === pager) return;
    this.#loadingPager = pager;
    try {
      const results = await waitWithNotice(pager.fetchPages(), () => {
        if (!pager.isAborted) setChildren(this.#footer, renderSlowNotice(this.#view.retrySearch));
      });
      const firstNewIndex = this.length;
      const hadFocus = this.#moreButton.matches(":focus") || this.#footer.matches(":focus-within");
      this.#list.append(...results.map((result) => renderResult(result, this.#view)));
      this.#renderHeaderAndFooter();
      if (hadFocus) this.#focusRow(Math.min(firstNewIndex, this.length - 1));
    } catch (error) {
      if (pager.isAborted) return;
      this.#moreButton.hidden = true;
      setChildren(
        this.#footer,
        renderErrorNotice(error, () => this.#loadNextPage()),
      );
    } finally {
      if (this.#loadingPager === pager) this.#loadingPager = null;
    }
  }
}
