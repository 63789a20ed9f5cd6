// A dialog with a result's full text, fetched from the resource route, which reauthorizes it.

import { waitWithNotice } from "./api.js";
import { createButton, h, setChildren } from "./dom.js";
import { renderErrorNotice, renderSlowNotice } from "./notices.js";
import { renderCitation, renderMetadata } from "./result-item.js";
import { snippetToText } from "./sanitize.js";

// A passage is located in the full text by at most this many leading words.
const MAX_PASSAGE_WORDS = 60;

export class Viewer {
  element = h("dialog.viewer", { "aria-label": "Result", part: "viewer" });
  #abortController = null;
  #api;
  #view;

  constructor(api, view, onClose) {
    this.#api = api;
    this.#view = view;
    this.element.addEventListener("cancel", () => this.#abortController?.abort());
    this.element.addEventListener("close", () => this.element.open || onClose());
    this.element.addEventListener("keydown", (event) => event.stopPropagation());
    this.element.addEventListener(
      "mousedown",
      ({ target }) => target === this.element && this.close(),
    );
  }

  /** Returns false if it was aborted, or if `shouldShow(resource)` is false. */
  async open(result, shouldShow = () => true) {
    this.#abortController?.abort();
    const { signal } = (this.#abortController = new AbortController());
    const path = ["resources", result.resourceType, result.id].map(encodeURIComponent).join("/");
    const retry = () => this.open(result, shouldShow);
    try {
      const payload = await waitWithNotice(this.#api.sendRequest(path, { signal }), () => {
        if (!signal.aborted) this.#showDialog(h("h2", {}, "Opening"), renderSlowNotice(retry));
      });
      // Only the search result has the citation, and the url that points to it.
      const resource = result.citation
        ? { ...payload, citation: result.citation, url: result.url }
        : payload;
      if (signal.aborted) return false;
      if (!shouldShow(resource)) {
        this.close();
        return false;
      }
      this.#showResource(resource, result.citation ? snippetToText(result.safeSnippet) : "");
    } catch (error) {
      if (signal.aborted) return false;
      if (error.status === 404) {
        this.#showDialog(
          h("h2", {}, "Not available"),
          h("p", {}, "It has been removed, or you may not see it."),
        );
        this.#view.retrySearch();
      } else if (error.isHandled) {
        this.close(); // A modal dialog would block the page's sign-in form.
      } else {
        this.#showDialog(h("h2", {}, "Not opened"), renderErrorNotice(error, retry));
      }
    }
    return true;
  }

  close() {
    this.#abortController?.abort();
    this.element.close();
    setChildren(this.element);
  }

  #showResource(resource, passage) {
    const url = this.#view.getUrl(resource);
    const text = h(
      "div.text",
      { dir: "auto", tabindex: 0 },
      highlightPassage(resource.fullText, passage),
    );
    this.#showDialog(
      [
        renderMetadata(resource, this.#view),
        resource.title && h("h2", { dir: "auto" }, resource.title),
      ],
      text,
      renderCitation(resource.citation),
      url && h("a.primary", { href: url, rel: "noreferrer" }, "Go to it"),
    );
    text.querySelector("mark")?.scrollIntoView({ block: "nearest" });
  }

  #showDialog(header, body, citation, link) {
    const closeButton = createButton("secondary", "Close", () => this.close());
    const footer = h("footer", {}, h("span", {}, citation), closeButton, link);
    setChildren(this.element, h("div", {}, h("header", {}, header), body, footer));
    if (!this.element.open) this.element.showModal();
    (link || closeButton).focus();
  }
}

function highlightPassage(text, passage) {
  const words = passage.match(/[^\s…]+/g)?.slice(0, MAX_PASSAGE_WORDS) ?? [];
  const escapeRegExp = (word) => word.replace(/[\\^$.*+?()[\]{}|]/g, "\\$&");
  const match = words.length && new RegExp(words.map(escapeRegExp).join("\\s+")).exec(text);
  if (!match) return text;
  return [
    text.slice(0, match.index),
    h("mark", {}, match[0]),
    text.slice(match.index + match[0].length),
  ];
}
