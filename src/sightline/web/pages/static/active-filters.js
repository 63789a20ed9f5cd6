// One removable chip for each active filter. A facet's value is shown by its label.

import { createButton, h, patchChildren } from "./dom.js";
import { formatFacetValue } from "./format.js";
import { getFilterName } from "./state.js";

const SUFFIX_TEXTS = new Map([
  [".gt", "over "],
  [".gte", "at least "],
  [".lt", "under "],
  [".lte", "at most "],
  [".not", "not "],
]);

export class ActiveFilters {
  element = h("span.chip-group");
  #labels = new Map();
  #client;
  #getLabel;
  #state;
  #filters = [];

  /** `onRemove(filter)` receives one of the pairs in `state.filters`. */
  constructor(client, getLabel, onRemove) {
    [this.#client, this.#getLabel] = [client, getLabel];
    this.element.addEventListener("click", ({ target }) => {
      const index = [...this.element.children].indexOf(target.closest("button"));
      if (index >= 0) onRemove(this.#filters[index]);
    });
  }

  /** Renders `filters`, a subset of those of `state`. */
  render(state, filters) {
    [this.#state, this.#filters] = [state, filters];
    patchChildren(
      this.element,
      filters.map((filter) => this.#renderChip(filter)),
    );
  }

  /** Stores the labels in the `values` of the facet `name`, so that they need no request. */
  addLabels(name, values) {
    for (const { value, label } of values) this.#labels.set(`${name}=${value}`, label);
  }

  /** Also discards the labels of requests in progress, which belong to the previous user. */
  clearLabels() {
    this.#labels = new Map();
  }

  #renderChip([parameter, value]) {
    const name = getFilterName(parameter);
    const suffixText = SUFFIX_TEXTS.get(parameter.slice(name.length)) ?? "";
    const text = `${this.#getLabel(name)}: ${suffixText}${this.#formatValue(name, value)}`;
    return createButton("chip.removable", h("span", {}, text), null, {
      "aria-label": `Remove filter ${text}`,
    });
  }

  #formatValue(name, value) {
    const hasLabels = (surface) => surface.labeledFacets.includes(name);
    const { surfaces } = this.#client;
    const surface =
      this.#client.selectSurfaces(this.#state.type).find(hasLabels) ?? surfaces.find(hasLabels);
    if (!surface) return surfaces.length ? formatFacetValue(value) : "…";
    const [labels, key] = [this.#labels, `${name}=${value}`];
    if (!labels.has(key)) {
      labels.set(key, "…");
      const type = surface.universal ? "" : surface.name;
      const request = this.#client.fetchLabel(type, name, value).catch(() => null);
      request.then((label) => {
        labels.set(key, label);
        this.render(this.#state, this.#filters);
      });
    }
    return labels.get(key) ?? "unavailable";
  }
}
