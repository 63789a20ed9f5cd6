// A chip that opens a panel of filter controls, and the range form that such a panel can hold.

import { createButton, h } from "./dom.js";
import { isComposing } from "./keyboard.js";

export class Menu {
  button = createButton("chip.dropdown", null, () => (this.isOpen ? this.close() : this.#open()), {
    "aria-expanded": "false",
  });
  panel = h("div.panel", { role: "group", tabindex: -1, hidden: true, part: "panel" });
  element = h("div.menu", {}, this.button, this.panel);
  #onOpen;

  /** `onOpen()` fills the panel, and may move the focus into it. */
  constructor(onOpen) {
    this.#onOpen = onOpen;
    // Safari does not focus a clicked button, so the panel would close and then open again.
    this.button.addEventListener("mousedown", (event) => this.isOpen && event.preventDefault());
    this.element.addEventListener("focusout", ({ relatedTarget }) => {
      if (document.hasFocus() && !this.element.contains(relatedTarget)) this.#setOpen(false);
    });
    this.panel.addEventListener("keydown", (event) => {
      event.stopPropagation();
      if (event.key === "Escape" && !isComposing(event)) this.close();
    });
  }

  get isOpen() {
    return !this.panel.hidden;
  }

  set label(label) {
    this.button.textContent = this.panel.ariaLabel = label;
  }

  close() {
    this.button.focus();
    this.#setOpen(false);
  }

  #open() {
    this.#setOpen(true);
    this.panel.focus();
    const maxLeft = this.panel.offsetParent.clientWidth - this.panel.offsetWidth;
    this.panel.style.left = `${Math.min(this.button.offsetLeft, maxLeft)}px`;
    this.#onOpen();
  }

  #setOpen(isOpen) {
    this.panel.hidden = !isOpen;
    this.button.ariaExpanded = String(isOpen);
  }
}

/**
 * Returns a form with one input of `type` for each of `bounds`: `{ name, label, placeholder }`.
 * `onSubmit(filters)` receives `filters` with the entered bounds in place of the current ones.
 */
export function renderRangeForm(type, bounds, filters, onSubmit) {
  const inputs = bounds.map(({ name, placeholder }) => {
    const value = filters.find((filter) => filter[0] === name)?.[1];
    return h("input", { type, name, placeholder, value, step: "any" });
  });
  const onsubmit = (event) => {
    event.preventDefault();
    onSubmit([
      ...filters.filter(([name]) => !bounds.some((bound) => bound.name === name)),
      ...inputs.filter((input) => input.value).map((input) => [input.name, input.value]),
    ]);
  };
  return h(
    "form.fields",
    { onsubmit },
    bounds.map(({ label }, index) => h("label", {}, h("span", {}, label), inputs[index])),
    h("button.primary", {}, "Apply"),
  );
}
