// The search input, with its operator hints and suggestions.

import { createButton, createSvgElement, enableRovingFocus, h, setChildren } from "./dom.js";
import { humanizeName } from "./format.js";
import { isComposing } from "./keyboard.js";
import { Suggestions } from "./suggestions.js";

const DEBOUNCE_MS = 90;
const DATE_OPERATORS = ["before", "after", "on"];

export class SearchBox {
  input = h("input", {
    type: "text",
    "aria-label": "Search",
    placeholder: "Search",
    dir: "auto",
    autocomplete: "off",
    autocapitalize: "off",
    spellcheck: "false",
    enterkeyhint: "search",
  });
  hints = h("div.hints", { role: "toolbar", "aria-label": "Operators", part: "hints" });
  shortcutBadge = h("kbd", { "aria-hidden": "true" }, "/");
  suggestions = new Suggestions(this.input, (text) => this.#submitText(text));
  element = h(
    "div.combobox",
    {},
    h("label.box", { part: "box" }, createSearchIcon(), this.input, this.shortcutBadge),
    this.suggestions.listbox,
  );
  #operators = new Map();
  #isComposing = false;
  #debounceTimer;
  #onChange;

  /** `onChange(text, cause)` is called after the debounce interval, and on Enter. */
  constructor(onChange) {
    this.#onChange = onChange;
    enableRovingFocus(this.hints);
    this.input.addEventListener("input", () => this.#handleInput());
    this.input.addEventListener("compositionstart", () => {
      this.#isComposing = true;
      clearTimeout(this.#debounceTimer);
    });
    this.input.addEventListener("compositionend", () => {
      this.#isComposing = false;
      this.#handleInput();
    });
    this.input.addEventListener("keydown", (event) => {
      if (isComposing(event)) return;
      if (this.suggestions.handleKey(event.key)) return event.preventDefault();
      if (event.key === "Enter") this.#submitText(this.input.value);
      else if (event.key === "Escape" && this.input.value) this.#submitText("");
      else return;
      event.preventDefault();
    });
  }

  set text(text) {
    clearTimeout(this.#debounceTimer);
    if (this.input.value !== text) this.input.value = text;
    this.suggestions.close();
    this.#renderHints();
  }

  /** The surfaces being searched, whose operators are offered as hints. */
  set surfaces(surfaces) {
    const declaredOperators = surfaces.flatMap((surface) => Object.entries(surface.operators));
    const dateOperators = surfaces.some((surface) => surface.dated) ? DATE_OPERATORS : [];
    const predicates = [...new Set(surfaces.flatMap((surface) => surface.predicates))];
    this.#operators = new Map([
      ...declaredOperators.map(([name, filter]) => [
        name.toLowerCase(),
        filter && `Filters by ${humanizeName(filter).toLowerCase()}`,
      ]),
      ...(predicates.length ? [["is", `Takes ${predicates.join(", ")}`]] : []),
      ...dateOperators.map((name) => [name, "Takes a date, a month or a year"]),
    ]);
    this.#renderHints();
  }

  #submitText(text) {
    this.text = text;
    this.#onChange(text, "choosing");
  }

  /** Removes a trailing operator with no value, which the server would parse as a term. */
  stripIncompleteOperator(text) {
    return this.#findIncompleteOperator(text) ? text.replace(/\S+$/, "") : text;
  }

  #findIncompleteOperator(text) {
    const name = /(?:^|\s)-?([^\s:]+):$/.exec(text)?.[1].toLowerCase();
    return this.#operators.has(name) ? name : null;
  }

  #handleInput() {
    clearTimeout(this.#debounceTimer);
    if (this.#isComposing) return;
    this.#renderHints();
    this.#debounceTimer = setTimeout(() => this.#onChange(this.input.value, "typing"), DEBOUNCE_MS);
  }

  #renderHints() {
    const text = this.input.value;
    const operator = this.#findIncompleteOperator(text);
    if (operator) {
      const usage = DATE_OPERATORS.includes(operator)
        ? "takes 2026-07-16, 2026-07 or 2026"
        : "takes a value, in quotes if it has spaces";
      setChildren(this.hints, h("span", {}, h("code", {}, `${operator}:`), " ", usage));
      return;
    }
    const prefix = /(?:^|\s)-?(\S{2,})$/.exec(text)?.[1].toLowerCase();
    const hints = [...this.#operators].map(([name, title], index) => {
      const isCompletion = Boolean(prefix) && name.startsWith(prefix);
      const precedingText = isCompletion
        ? text.slice(0, -prefix.length)
        : text.replace(/\S$/, "$& ");
      const insertOperator = () => {
        this.input.focus();
        this.input.value = `${precedingText}${name}:`;
        this.#handleInput();
      };
      return createButton(isCompletion ? "hint.completion" : "hint", `${name}:`, insertOperator, {
        title,
        tabindex: index ? -1 : 0,
      });
    });
    setChildren(this.hints, hints);
  }
}

function createSearchIcon() {
  const shapes = [
    createSvgElement("circle", { cx: 9, cy: 9, r: 6 }),
    createSvgElement("path", { d: "m13.5 13.5 4 4" }),
  ];
  return createSvgElement("svg", { viewBox: "0 0 20 20", "aria-hidden": "true" }, shapes);
}
