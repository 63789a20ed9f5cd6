// One facet's menu: its values as checkboxes with a search input, or a range if it is numeric.

import { waitWithNotice } from "./api.js";
import { h, setChildren } from "./dom.js";
import { formatFacetValue, formatTotal } from "./format.js";
import { Menu, renderRangeForm } from "./menu.js";
import { renderErrorNotice, renderSlowNotice } from "./notices.js";

const DEBOUNCE_MS = 150;

export class FacetMenu extends Menu {
  #prefixInput = h("input", {
    "aria-label": "Find a value",
    placeholder: "Find",
    dir: "auto",
    autocomplete: "off",
  });
  #content = h("div");
  #status = h("p.muted", { role: "status" });
  #abortController = null;
  #debounceTimer;
  #name;
  #isLabeled;
  #toolbar;

  /** `toolbar` provides `filters`, `setFilters(filters)` and `fetchFacet(name, prefix, signal)`. */
  constructor(name, isLabeled, toolbar) {
    super(() => this.#reset());
    [this.#name, this.#isLabeled, this.#toolbar] = [name, isLabeled, toolbar];
    this.panel.append(this.#prefixInput, this.#content, this.#status);
    this.#prefixInput.addEventListener("input", () => {
      clearTimeout(this.#debounceTimer);
      this.#debounceTimer = setTimeout(() => this.#loadValues(), DEBOUNCE_MS);
    });
    this.panel.addEventListener("keydown", (event) => this.#moveFocus(event));
  }

  abort() {
    clearTimeout(this.#debounceTimer);
    this.#abortController?.abort();
  }

  #reset() {
    const input = this.#prefixInput;
    input.value = "";
    // Only the response tells whether a facet with no labels is numeric.
    input.hidden = !this.#isLabeled;
    input.focus();
    setChildren(this.#content);
    setChildren(this.#status, "Loading…");
    this.#loadValues();
  }

  async #loadValues() {
    this.abort();
    const { signal } = (this.#abortController = new AbortController());
    const retry = () => this.#loadValues();
    try {
      const facet = await waitWithNotice(
        this.#toolbar.fetchFacet(this.#name, this.#prefixInput.value.trim(), signal),
        () => signal.aborted || this.#showContent(renderSlowNotice(retry)),
      );
      if (signal.aborted) return;
      if (facet.min != null && !this.#isLabeled) this.#showRange(facet);
      else this.#showValues(facet);
    } catch (error) {
      if (!signal.aborted) this.#showContent(renderErrorNotice(error, retry));
    }
  }

  #showRange({ min, max }) {
    const bounds = [
      { name: `${this.#name}.gte`, label: "At least", placeholder: min },
      { name: `${this.#name}.lte`, label: "At most", placeholder: max },
    ];
    const type = typeof min === "number" ? "number" : /^\d\d:/.test(min) ? "time" : "date";
    const applyRange = (filters) => {
      this.close();
      this.#toolbar.setFilters(filters);
    };
    this.#showContent(renderRangeForm(type, bounds, this.#toolbar.filters, applyRange));
  }

  #showValues({ values, exhaustive }) {
    const renderValue = ({ value, label, count }) => {
      const isThisFilter = (filter) => filter[0] === this.#name && filter[1] === String(value);
      const onchange = ({ target }) =>
        this.#toolbar.setFilters([
          ...this.#toolbar.filters.filter((filter) => !isThisFilter(filter)),
          ...(target.checked ? [[this.#name, String(value)]] : []),
        ]);
      const checked = this.#toolbar.filters.some(isThisFilter);
      const total = { value: count, relation: exhaustive ? "eq" : "gte" };
      return h(
        "label",
        {},
        h("input", { type: "checkbox", checked, onchange }),
        h("bdi", {}, label ?? formatFacetValue(value)),
        " ",
        h("span.total", {}, formatTotal(total)),
      );
    };
    this.#prefixInput.hidden = false;
    this.#showContent(
      values.length > 0 && h("div.values", {}, values.map(renderValue)),
      !values.length && "No values in these results.",
    );
  }

  #showContent(content, status) {
    // Removing the focused element would close the menu.
    if (this.#content.matches(":focus-within")) this.panel.focus();
    setChildren(this.#content, content);
    setChildren(this.#status, status);
    if (this.panel.matches(":focus")) this.panel.querySelector("input:not([hidden])")?.focus();
  }

  #moveFocus(event) {
    const inputs = [this.#prefixInput, ...this.#content.querySelectorAll("[type=checkbox]")];
    const index = inputs.indexOf(event.target);
    const offset = { ArrowDown: 1, ArrowUp: -1 }[event.key];
    if (index < 0 || event.isComposing) return;
    if (offset) inputs[index + offset]?.focus();
    else if (event.key === "Enter" && index > 0) event.target.click();
    else return;
    event.preventDefault();
  }
}
