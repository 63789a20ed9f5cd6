// <sightline-search>: owns the state and composes the widgets. docs/how-to/pages.md gives its interface.

import { ApiClient, waitWithNotice } from "./api.js";
import { h } from "./dom.js";
import { humanizeName } from "./format.js";
import { enableKeyboardNavigation, isShortcut } from "./keyboard.js";
import { renderErrorNotice, renderExamples, renderNoResults, renderSlowNotice } from "./notices.js";
import { getDefaultByline, getPassageId } from "./result-item.js";
import { ResultList } from "./result-list.js";
import { sanitizeUrl } from "./sanitize.js";
import { SearchBox } from "./search-box.js";
import { SearchClient } from "./search-client.js";
import {
  DEFAULT_STATE,
  isBlankSearch,
  isSameSearch,
  listSorts,
  mergeIntoAddress,
} from "./state.js";
import { Tabs } from "./tabs.js";
import { Toolbar } from "./toolbar.js";
import { Viewer } from "./viewer.js";

export { keepInAddress } from "./history.js";

const SCROLL_DEBOUNCE_MS = 200;
// Counting costs more than a page, so it waits for a pause in typing.
const COUNT_DEBOUNCE_MS = 250;
// How many inner hits are searched for the passage that the state names.
const MAX_RESTORED_PASSAGES = 100;

export class SightlineSearch extends HTMLElement {
  #state = DEFAULT_STATE;
  #options = {};
  #hasLoadedSurfaces = false;
  #counts = new Map();
  #searchController = null;
  #pager = null;
  #renderedState = DEFAULT_STATE;
  #searchTimer;
  #listenerController;
  #stylesLoaded;
  #api = new ApiClient((reason) => !this.#emitEvent("unauthorized", { reason }));
  #client = new SearchClient(this.#api);
  /** The callbacks that the result list and the viewer use. */
  #view = {
    getLabel: (name) =>
      Object.hasOwn(this.#options.labels ?? {}, name)
        ? this.#options.labels[name]
        : humanizeName(name),
    getByline: (result) => (this.#options.byline ?? getDefaultByline)(result),
    getActions: (result) => this.#options.actions?.(result) ?? [],
    getUrl: (result) => sanitizeUrl(this.#options.url ? this.#options.url(result) : result.url),
    getHref: (result) => {
      const parameters = mergeIntoAddress({ ...this.#state, open: toOpenState(result) });
      return this.#view.getUrl(result) ?? `?${this.#options.address?.(parameters) ?? parameters}`;
    },
    getInnerHitLabel: (result) =>
      this.#client.selectSurfaces(result.resourceType)[0]?.within &&
      (this.#options.moreLabel ? this.#options.moreLabel(result) : "More matches"),
    createInnerHitPager: (result) => this.#client.createPager(this.#renderedState, result),
    openResult: (result) => this.#openResult(result),
    retrySearch: () => this.refresh(),
    focusSearchBox: () => this.focus(),
  };
  #searchBox = new SearchBox((q, cause) => this.#submitSearch({ q }, cause));
  #tabs = new Tabs((type) => this.#selectType(type));
  #toolbar = new Toolbar(this.#client, this.#view, (change) => this.#submitSearch(change));
  #resultList = new ResultList(this.#view);
  #viewer = new Viewer(this.#api, this.#view, () => this.#handleViewerClose());

  constructor() {
    super();
    const toolbar = h("div.toolbar", {}, this.#toolbar.element, this.#searchBox.hints);
    const children = [
      this.#searchBox.element,
      this.#tabs.element,
      toolbar,
      this.#searchBox.suggestions.correction,
      this.#resultList.element,
      this.#viewer.element,
    ];
    const container = h("div.container", { role: "search", hidden: true }, children);
    const stylesheets = ["base.css", "search.css"].map((name) =>
      h("link", { rel: "stylesheet", href: new URL(name, import.meta.url) }),
    );
    const waitForLoad = (link) => new Promise((resolve) => (link.onload = link.onerror = resolve));
    this.#stylesLoaded = Promise.all(stylesheets.map(waitForLoad)).then(
      () => void (container.hidden = false),
    );
    this.attachShadow({ mode: "open" }).append(...stylesheets, container);
    enableKeyboardNavigation(container, this.#searchBox.input, this.#resultList);
    // A property assigned before the element was upgraded would shadow its setter.
    for (const name of ["token", "options", "state"].filter((name) => Object.hasOwn(this, name))) {
      const value = this[name];
      delete this[name];
      this[name] = value;
    }
  }

  connectedCallback() {
    const baseUrl = this.getAttribute("api");
    if (baseUrl) this.#api.baseUrl = new URL(baseUrl.replace(/\/?$/, "/"), document.baseURI);
    this.#api.includeCookies = this.hasAttribute("cookies");
    this.#searchBox.shortcutBadge.hidden = !this.hasAttribute("shortcut");
    const { signal } = (this.#listenerController = new AbortController());
    let scrollTimer;
    const handleScroll = () => {
      clearTimeout(scrollTimer);
      scrollTimer = setTimeout(() => this.#saveScrollIndex(), SCROLL_DEBOUNCE_MS);
    };
    document.addEventListener("scroll", handleScroll, { signal, capture: true, passive: true });
    document.addEventListener("keydown", (event) => this.#focusOnShortcut(event), { signal });
    this.#scheduleSearch();
  }

  disconnectedCallback() {
    this.#listenerController.abort();
    this.#abortSearch();
  }

  get token() {
    return this.#api.token;
  }

  /** Clears the results, so that one user's data is never displayed to the next. */
  set token(token) {
    this.#api.token = token;
    this.#hasLoadedSurfaces = false;
    this.#counts = new Map();
    this.#viewer.close();
    this.#toolbar.clear();
    this.#searchBox.suggestions.clear();
    this.#resultList.showMessage(null);
    this.#scheduleSearch();
  }

  get options() {
    return this.#options;
  }

  set options(options) {
    this.#options = options ?? {};
    this.#scheduleSearch();
  }

  get state() {
    return this.#state;
  }

  set state(state) {
    const previousState = this.#state;
    this.#state = { ...DEFAULT_STATE, ...state };
    this.#searchBox.text = this.#state.q;
    if (!this.#state.open) this.#viewer.close();
    if (!isSameSearch(previousState, this.#state)) this.#scheduleSearch();
    else if (this.#state.open && this.isConnected) this.#restoreOpenResult();
  }

  focus() {
    const { input } = this.#searchBox;
    input.focus();
    // The input is hidden, and so not focusable, until the stylesheets have loaded.
    this.#stylesLoaded.then(() => document.activeElement === document.body && input.focus());
  }

  /** Repeats the search, fetching as many results as are loaded now. */
  refresh() {
    return this.#runSearch({ minCount: this.#resultList.length, isRefresh: true });
  }

  /** Defers the search to the next task, so that properties set together cause one request. */
  #scheduleSearch() {
    this.#abortSearch();
    if (!this.isConnected) return;
    this.#searchTimer = setTimeout(async () => {
      const { at: scrollIndex } = this.#state;
      if (!(await this.#runSearch({ minCount: scrollIndex && scrollIndex + 10 }))) return;
      this.#resultList.scrollIndex = scrollIndex;
      if (this.#state.open) this.#restoreOpenResult();
    });
  }

  #abortSearch() {
    clearTimeout(this.#searchTimer);
    this.#searchController?.abort();
    this.#pager?.abort();
  }

  /** Resets a sort that the surfaces of `type` lack, which would exclude them. */
  #selectType(type) {
    const hasSort = listSorts(this.#client.selectSurfaces(type)).includes(this.#state.sort);
    this.#submitSearch(hasSort ? { type } : { type, sort: DEFAULT_STATE.sort });
  }

  #submitSearch(change, cause) {
    this.#updateState({ q: this.#searchBox.input.value, ...change, at: 0, open: null }, cause);
    this.#viewer.close();
    this.#runSearch({ isTyping: cause === "typing" });
  }

  #updateState(change, cause = "choosing") {
    this.#state = { ...this.#state, ...change };
    this.#emitEvent("change", { state: this.#state, cause });
  }

  /** Returns whether a response was rendered. The previous results stay unless it is slow. */
  async #runSearch({ minCount = 0, isRefresh = false, isTyping = false } = {}) {
    this.#abortSearch();
    const { signal } = (this.#searchController = new AbortController());
    const retry = () => this.#focusAndSearch({});
    const showNotice = (notice) => {
      if (signal.aborted) return;
      this.#resultList.showMessage(notice);
      this.#searchBox.suggestions.clear();
      this.#renderTabs(new Map());
    };
    this.#renderControls();
    this.#resultList.busy = true;
    try {
      const pager = await waitWithNotice(this.#fetchResults(minCount, isTyping, signal), () =>
        showNotice(renderSlowNotice(retry)),
      );
      if (isRefresh && pager) await this.#resultList.animateRemoval(pager.results);
      signal.throwIfAborted();
      this.#renderResults(pager);
      setTimeout(() => this.#loadCounts(signal), isTyping ? COUNT_DEBOUNCE_MS : 0);
      return true;
    } catch (error) {
      showNotice(renderErrorNotice(error, retry));
      return false;
    } finally {
      if (!signal.aborted) this.#resultList.busy = false;
    }
  }

  /** The state as it is searched. */
  get #searchState() {
    return { ...this.#state, q: this.#searchBox.stripIncompleteOperator(this.#state.q) };
  }

  /** Returns a pager with at least `minCount` results, or null if the search is blank. */
  async #fetchResults(minCount, isTyping, signal) {
    // The surfaces decide which parameters are sent, but a search can succeed without them.
    const surfacesError = this.#hasLoadedSurfaces ? null : await this.#loadSurfaces(signal);
    signal.throwIfAborted();
    this.#loadSuggestions(isTyping, signal);
    if (isBlankSearch(this.#searchState)) {
      if (surfacesError && surfacesError.status !== 401) throw surfacesError;
      return null;
    }
    const pager = (this.#pager = this.#client.createPager(this.#searchState));
    await pager.fetchPages(minCount);
    return pager;
  }

  #renderResults(pager) {
    const state = (this.#renderedState = this.#searchState);
    if (pager) {
      const clearFilters = () =>
        this.#focusAndSearch({ type: "", sort: DEFAULT_STATE.sort, filters: [] });
      this.#resultList.showResults(pager, (isDegraded) =>
        renderNoResults(state, isDegraded, clearFilters),
      );
    } else {
      this.#resultList.showMessage(
        renderExamples(this.#options.examples, (change) => this.#focusAndSearch(change)),
      );
    }
  }

  /** Returns the request's error, if any, instead of throwing it. */
  async #loadSurfaces(signal) {
    const request = this.#api.sendRequest("surfaces", { signal });
    const [{ surfaces = [], error }] = await Promise.all([
      request.catch((error) => ({ error })),
      this.#stylesLoaded,
    ]);
    if (signal.aborted) return null;
    [this.#client.surfaces, this.#hasLoadedSurfaces] = [surfaces, !error];
    this.#renderControls();
    return error;
  }

  /** If the request fails, the tabs have no counts. */
  async #loadCounts(signal) {
    if (signal.aborted || this.#tabs.element.hidden) return;
    const request = this.#client.fetchCounts(this.#renderedState, signal);
    const renderCounts = (counts = new Map()) => signal.aborted || this.#renderTabs(counts);
    renderCounts(await waitWithNotice(request, renderCounts).catch(() => undefined));
  }

  /** If the request fails, there are no suggestions. */
  async #loadSuggestions(isTyping, signal) {
    const state = this.#state;
    const texts = await this.#client.fetchSuggestions(state, signal).catch(() => []);
    if (!signal.aborted) this.#searchBox.suggestions.show(state.q, texts, isTyping);
  }

  #renderControls() {
    this.#searchBox.surfaces = this.#client.selectSurfaces(this.#state.type);
    this.#renderTabs(this.#counts);
    this.#toolbar.render(this.#searchState);
  }

  #renderTabs(counts) {
    this.#counts = counts;
    this.#tabs.render(this.#client.surfaces, this.#state.type, counts, this.#view.getLabel);
  }

  /** Handles a click on a button that the search removes, which would lose the focus. */
  #focusAndSearch(change) {
    this.focus();
    if (change.q) this.#searchBox.text = change.q;
    this.#submitSearch(change);
  }

  async #openResult(result) {
    const isOpen = await this.#viewer.open(result, (resource) =>
      this.#emitEvent("open", { resource }),
    );
    if (isOpen) this.#updateState({ at: this.#resultList.scrollIndex, open: toOpenState(result) });
  }

  /** Opens `state.open` as a search result, since only that has a passage's citation and url. */
  async #restoreOpenResult() {
    const { open } = this.#state;
    const isPassage = (result) => getPassageId(result) === open.passage;
    let result = open.passage && this.#pager?.results.find(isPassage);
    if (open.passage && !result) {
      const pager = this.#view.createInnerHitPager(open);
      result = (await pager.fetchPages(MAX_RESTORED_PASSAGES).catch(() => [])).find(isPassage);
    }
    if (this.#state.open !== open) return;
    this.#resultList.focusResult(open);
    this.#viewer.open(result || open);
  }

  #handleViewerClose() {
    if (!this.#state.open) return;
    this.#updateState({ open: null });
    // The link that opened the viewer may have been removed from the list.
    if (!this.shadowRoot.activeElement?.offsetParent) this.focus();
  }

  #saveScrollIndex() {
    const { scrollIndex, length } = this.#resultList;
    if (length && scrollIndex !== this.#state.at)
      this.#updateState({ at: scrollIndex }, "scrolling");
  }

  #focusOnShortcut(event) {
    if (!this.hasAttribute("shortcut") || !isShortcut(event)) return;
    event.preventDefault();
    this.focus();
    this.#searchBox.input.select();
  }

  #emitEvent(name, detail) {
    const options = { detail, bubbles: true, composed: true, cancelable: name !== "change" };
    return this.dispatchEvent(new CustomEvent(`sightline-${name}`, options));
  }
}

function toOpenState(result) {
  return { resourceType: result.resourceType, id: result.id, passage: getPassageId(result) };
}

customElements.define("sightline-search", SightlineSearch);
