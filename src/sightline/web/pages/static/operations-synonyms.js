// Editor for one synonym dictionary: the platform's or a tenant's.

import { createButton, h, setChildren } from "./dom.js";
import { formatCount, formatDateTime } from "./format.js";

const EXAMPLE_ENTRIES = '["sofa", "couch"] or {"from": "roi", "to": ["return on investment"]}';

export class SynonymEditor {
  #tenantInput = h("input", {
    "aria-label": "Tenant",
    placeholder: "Tenant id, or none",
    dir: "auto",
  });
  #summary = h("p.muted");
  #textarea = h("textarea", { "aria-label": "Dictionary", rows: 8, spellcheck: "false" });
  #statusMessage = h("div", { role: "status" });
  #loadedDictionary = null;
  #api;

  constructor(api, element) {
    this.#api = api;
    const onsubmit = (event) => {
      event.preventDefault();
      if (this.#confirmDiscard())
        this.#runAction(() => this.#loadDictionary(this.#tenant));
    };
    element.append(
      h(
        "div.row",
        {},
        this.#summary,
        h("form", { onsubmit }, this.#tenantInput, h("button.secondary", {}, "Load")),
      ),
      this.#textarea,
      h(
        "div.row",
        {},
        h("p.muted", {}, "A JSON list, of entries such as ", h("code", {}, EXAMPLE_ENTRIES)),
        h(
          "div",
          {},
          createButton("secondary", "Roll back", () => this.#rollbackDictionary()),
          createButton("primary", "Publish", () => this.#publishDictionary()),
        ),
      ),
      this.#statusMessage,
    );
  }

  /** Loads the platform's dictionary once, so that unsaved edits survive a token renewal. */
  initialize() {
    if (!this.#loadedDictionary) this.#runAction(() => this.#loadDictionary(""));
  }

  get #tenant() {
    return this.#tenantInput.value.trim();
  }

  async #loadDictionary(tenant) {
    const { version, publishedAt, entries, failure } = await this.#fetchDictionary(tenant);
    const lines = entries.map(
      (entry) => `  ${JSON.stringify(entry, null, 1).replace(/,\n */g, ", ").replace(/\n */g, "")}`,
    );
    this.#textarea.value = entries.length ? `[\n${lines.join(",\n")}\n]` : "[]";
    this.#loadedDictionary = { tenant, version, text: this.#textarea.value };
    const versionText = version
      ? `is at version ${version}, of ${formatDateTime(publishedAt)}`
      : "has never been published";
    const failureText = failure && ` The last publish failed: ${failure}`;
    setChildren(this.#summary, `The ${describeDictionary(tenant)} ${versionText}.`, failureText);
  }

  #fetchDictionary(tenant) {
    return this.#api.sendRequest("admin/synonyms", { query: tenant ? { tenant } : {} });
  }

  #publishDictionary() {
    this.#submitChange("admin/synonyms", { method: "PUT", body: this.#textarea.value });
  }

  #rollbackDictionary() {
    if (confirm(`Go back to the previous content of the ${describeDictionary(this.#tenant)}?`)) {
      this.#submitChange("admin/synonyms/rollback", { method: "POST" });
    }
  }

  /** Applies `request` to the dictionary that #tenantInput names, whether or not it is loaded. */
  #submitChange(path, request) {
    this.#runAction(async () => {
      // A dictionary that the server rejects raises an alert, so catch syntax errors here.
      if ("body" in request) JSON.parse(request.body);
      const tenant = this.#tenant;
      const isLoaded = tenant === this.#loadedDictionary?.tenant;
      const target = isLoaded ? this.#loadedDictionary : await this.#fetchDictionary(tenant);
      if (!isLoaded && "body" in request && target.entries.length) {
        const entries = formatCount(target.entries.length, "entry", "entries");
        if (!confirm(`Replace the ${entries} in the ${describeDictionary(tenant)}?`)) return null;
      }
      const query = { ...(tenant && { tenant }), expectedVersion: target.version };
      const { version, entryCount, changed } = await this.#api.sendRequest(path, {
        ...request,
        query,
      });
      await this.#loadDictionary(tenant);
      return changed
        ? `Version ${version} is in use, with ${formatCount(entryCount, "entry", "entries")}.`
        : "Nothing has changed.";
    });
  }

  #confirmDiscard() {
    return (
      !this.#loadedDictionary ||
      this.#loadedDictionary.text === this.#textarea.value ||
      confirm("Discard your changes?")
    );
  }

  /** Awaits `action()`, and displays the message that it returns or the error that it throws. */
  async #runAction(action) {
    setChildren(this.#statusMessage);
    try {
      const message = await action();
      setChildren(this.#statusMessage, message && h("div.notice.success", {}, h("p", {}, message)));
    } catch (error) {
      const message =
        error instanceof SyntaxError ? `This is not valid JSON. ${error.message}` : error.message;
      setChildren(this.#statusMessage, h("div.notice.error", {}, h("p", {}, message)));
    }
  }
}

function describeDictionary(tenant) {
  return tenant ? `dictionary of tenant ${tenant}` : "platform's dictionary";
}
