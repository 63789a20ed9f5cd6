// The listbox of the search input's combobox, and the "Did you mean" line.

import { createButton, h, setChildren } from "./dom.js";

export class Suggestions {
  listbox = h("ul.suggestions", {
    id: "suggestions",
    role: "listbox",
    "aria-label": "Suggestions",
    part: "suggestions",
    hidden: true,
  });
  correction = h("p.correction", { role: "status", part: "correction" });
  #texts = [];
  #activeIndex = -1;
  #input;
  #onSelect;

  /** Makes `input` a combobox. `onSelect(text)` receives the suggestion that the user selects. */
  constructor(input, onSelect) {
    [this.#input, this.#onSelect] = [input, onSelect];
    input.setAttribute("role", "combobox");
    input.setAttribute("aria-controls", this.listbox.id);
    input.ariaAutoComplete = "list";
    input.addEventListener("blur", () => this.close());
    input.addEventListener("input", () => (input.value ? this.#activate(-1) : this.close()));
    // The input keeps the focus while an option is clicked.
    this.listbox.addEventListener("mousedown", (event) => event.preventDefault());
    this.close();
  }

  /** Shows the suggestions `texts` for `query`, in the listbox only if `isTyping`. */
  show(query, texts, isTyping) {
    // An operator's value may be completed in the middle, or by another form of the name.
    const isCorrection =
      !/\S:(\S*|"[^"]*"?)$/.test(query.trim()) &&
      texts.length > 0 &&
      !texts.some((text) => foldText(text).startsWith(foldText(query)));
    const button = createButton("text-button", h("bdi", {}, texts[0]), () => {
      this.#input.focus();
      this.#onSelect(texts[0]);
    });
    setChildren(this.correction, isCorrection && ["Did you mean ", button, "?"]);
    const isCurrent = isTyping && this.#input.matches(":focus") && this.#input.value === query;
    this.#renderOptions(isCurrent ? texts.filter((text) => text !== query.trim()) : []);
  }

  close() {
    this.#renderOptions([]);
  }

  clear() {
    this.show("", [], false);
  }

  /** Returns whether the listbox consumed `key`. Down from the last option only closes it. */
  handleKey(key) {
    if (this.listbox.hidden) return false;
    if (key === "ArrowDown" && this.#activeIndex + 1 < this.#texts.length)
      this.#activate(this.#activeIndex + 1);
    else if (key === "ArrowUp") this.#activate(Math.max(this.#activeIndex - 1, -1));
    else if (key === "Enter" && this.#activeIndex >= 0)
      this.#onSelect(this.#texts[this.#activeIndex]);
    else if (key === "Escape") this.close();
    else return false;
    return true;
  }

  #renderOptions(texts) {
    const activeText = this.#texts[this.#activeIndex];
    const typedText = this.#input.value;
    const renderOption = (text, index) => {
      const typedLength = text.startsWith(typedText) ? typedText.length : 0;
      const onclick = () => this.#onSelect(text);
      return h(
        "li",
        { id: `suggestion-${index}`, role: "option", dir: "auto", onclick },
        text.slice(0, typedLength),
        h("strong", {}, text.slice(typedLength)),
      );
    };
    this.#texts = texts;
    setChildren(this.listbox, texts.map(renderOption));
    this.listbox.hidden = !texts.length;
    this.#input.ariaExpanded = String(texts.length > 0);
    this.#activate(texts.indexOf(activeText));
  }

  #activate(index) {
    this.#activeIndex = index;
    const options = [...this.listbox.children];
    for (const option of options) option.ariaSelected = String(option === options[index]);
    if (index < 0) this.#input.removeAttribute("aria-activedescendant");
    else this.#input.setAttribute("aria-activedescendant", options[index].id);
  }
}

function foldText(text) {
  return text.normalize("NFKD").replace(/\p{M}/gu, "").toLowerCase().replace(/\s+/g, " ").trim();
}
