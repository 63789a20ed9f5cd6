// One tab per surface, and an "All" tab, each with its count.

import { enableRovingFocus, h, patchChildren } from "./dom.js";
import { formatTotal } from "./format.js";

export class Tabs {
  element = h("div.tabs", { role: "tablist", "aria-label": "Type", part: "tabs" });

  constructor(onSelect) {
    enableRovingFocus(this.element, (tab) => onSelect(tab.value));
    this.element.addEventListener("click", ({ target }) => {
      const tab = target.closest("button");
      if (tab) onSelect(tab.value);
    });
  }

  /** `counts` maps a type to its total. */
  render(surfaces, selectedType, counts, getLabel) {
    const types = new Set(["", ...surfaces.map((surface) => surface.name), selectedType]);
    const renderTab = (type) => {
      const isSelected = type === selectedType;
      const state = { "aria-selected": String(isSelected), tabindex: isSelected ? 0 : -1 };
      const total = counts.get(type);
      // A lower bound of 0 says nothing.
      const hasCount = Boolean(total) && (total.value > 0 || total.relation === "eq");
      return h(
        "button",
        { type: "button", role: "tab", value: type, ...state },
        type ? getLabel(type) : "All",
        hasCount && [" ", h("span.total", {}, formatTotal(total))],
      );
    };
    patchChildren(this.element, [...types].map(renderTab));
    this.element.hidden =
      !selectedType && surfaces.length < 2 && surfaces.every((surface) => surface.universal);
    this.#scrollToTab(this.element.querySelector("[aria-selected=true]"));
  }

  /** Scrolls horizontally only; scrollIntoView would also scroll the page. */
  #scrollToTab(tab) {
    const [bounds, { left, right }] = [this.element, tab].map((element) =>
      element.getBoundingClientRect(),
    );
    this.element.scrollLeft += Math.max(right - bounds.right, 0) + Math.min(left - bounds.left, 0);
  }
}
