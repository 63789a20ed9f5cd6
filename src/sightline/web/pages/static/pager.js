// Cursor pagination for one search. After `abort`, it returns no further results.

export class Pager {
  results = [];
  degraded = new Set();
  hasMore = true;
  /** Whether the last page was "incomplete", in which case the next may be slow and empty too. */
  isIncomplete = false;
  #api;
  #query;
  #cursor = null;
  #abortController = new AbortController();

  constructor(api, query) {
    this.#api = api;
    this.#query = query;
  }

  get signal() {
    return this.#abortController.signal;
  }

  get isAborted() {
    return this.signal.aborted;
  }

  abort() {
    this.#abortController.abort();
  }

  /** Fetches one page, then more until `results` has `minCount` items. Returns the new items. */
  async fetchPages(minCount = 0) {
    const { signal } = this;
    const previousCount = this.results.length;
    do {
      const query = [...this.#query, ...(this.#cursor ? [["cursor", this.#cursor]] : [])];
      const page = await this.#api.sendRequest("search", { query, signal });
      signal.throwIfAborted();
      this.results.push(...page.results);
      this.#cursor = page.nextCursor;
      this.hasMore = page.hasMore;
      this.isIncomplete = page.degraded.includes("incomplete");
      this.degraded.delete("incomplete");
      for (const reason of page.degraded) this.degraded.add(reason);
    } while (this.hasMore && !this.isIncomplete && this.results.length < minCount);
    return this.results.slice(previousCount);
  }
}
