// The sort menu, the filter menus, the predicate toggles and the active filters.

import { ActiveFilters } from "./active-filters.js";
import { createButton, h, patchChildren, setChildren } from "./dom.js";
import { FacetMenu } from "./facet-menu.js";
import { Menu, renderRangeForm } from "./menu.js";
import { DATE_FILTERS, DEFAULT_STATE, getFilterName, listSorts } from "./state.js";

export class Toolbar {
  #sortSelect = h("select.chip", {
    "aria-label": "Sort",
    onchange: ({ target }) => this.#onChange({ sort: target.value }),
  });
  #dateMenu = new Menu(() => this.#showDateForm());
  #valueMenu = new Menu(() => this.#showValueForm());
  #facetMenus = new Map();
  #facetGroup = h("span.chip-group");
  #predicateGroup = h("span.chip-group");
  #activeFilters;
  #state = DEFAULT_STATE;
  #surfaces = [];
  #client;
  #view;
  #onChange;

  /** `onChange(change)` receives the state fields that the user changed. */
  constructor(client, view, onChange) {
    [this.#client, this.#view, this.#onChange] = [client, view, onChange];
    this.#activeFilters = new ActiveFilters(client, view.getLabel, (filter) => {
      this.setFilters(this.filters.filter((other) => other !== filter));
      const controls = [...this.element.querySelectorAll("button.chip")];
      const lastControl = controls.findLast((control) => control.offsetParent);
      if (lastControl) lastControl.focus();
      else view.focusSearchBox();
    });
    this.#dateMenu.label = "Date";
    this.#valueMenu.label = "Add filter";
    // The select's arrow keys must not move the focus to the results.
    this.#sortSelect.addEventListener("keydown", (event) => {
      if (event.key.startsWith("Arrow")) event.stopPropagation();
    });
    this.#predicateGroup.addEventListener("click", ({ target }) => {
      if (target.matches("button")) this.#togglePredicate(target.value);
    });
    this.element = h(
      "div.chips",
      { part: "chips" },
      h("span.sort.dropdown", {}, this.#sortSelect),
      this.#facetGroup,
      this.#dateMenu.element,
      this.#valueMenu.element,
      this.#predicateGroup,
      this.#activeFilters.element,
    );
  }

  get filters() {
    return this.#state.filters;
  }

  setFilters(filters) {
    this.#onChange({ filters });
  }

  async fetchFacet(name, prefix, signal) {
    const facet = await this.#client.fetchFacet(this.#state, name, prefix, signal);
    if (!signal.aborted) this.#activeFilters.addLabels(name, facet.values);
    return facet;
  }

  /** Discards the facet values and labels, which belong to one user. */
  clear() {
    this.#activeFilters.clearLabels();
    for (const menu of this.#facetMenus.values()) menu.abort();
    this.#facetMenus = new Map();
  }

  render(state) {
    this.#state = state;
    this.#surfaces = this.#client.selectSurfaces(state.type);
    this.#renderSorts();
    this.#renderFacets();
    this.#dateMenu.element.hidden = !this.#surfaces.some((surface) => surface.dated);
    this.#valueMenu.element.hidden = !this.#listValueFilters().length;
    // A declared filter named "is" replaces the predicates' parameter.
    const hasIsFilter = this.#client.surfaces.some((surface) => surface.filters.includes("is"));
    const predicates = hasIsFilter ? [] : this.#listNames("predicates");
    const renderToggle = (name) =>
      createButton("chip", this.#view.getLabel(name), null, {
        value: name,
        "aria-pressed": String(this.filters.some((filter) => isPredicate(filter, name))),
      });
    patchChildren(this.#predicateGroup, predicates.map(renderToggle));
    this.#activeFilters.render(
      state,
      this.filters.filter((filter) => !predicates.some((name) => isPredicate(filter, name))),
    );
  }

  #renderSorts() {
    const sorts = new Set([...listSorts(this.#surfaces), this.#state.sort]);
    patchChildren(
      this.#sortSelect,
      [...sorts].map((name) => h("option", { value: name }, this.#view.getLabel(name))),
    );
    this.#sortSelect.value = this.#state.sort;
    this.#sortSelect.parentElement.hidden = sorts.size < 2;
  }

  #renderFacets() {
    const labeledNames = this.#client.surfaces.flatMap((surface) => surface.labeledFacets);
    const elements = this.#listNames("facets").map((name) => {
      if (!this.#facetMenus.has(name))
        this.#facetMenus.set(name, new FacetMenu(name, labeledNames.includes(name), this));
      const menu = this.#facetMenus.get(name);
      menu.label = this.#view.getLabel(name);
      const isActive = this.filters.some(([parameter]) => getFilterName(parameter) === name);
      menu.button.classList.toggle("active", isActive);
      return menu.element;
    });
    // Inserting an open menu again would blur it.
    const { children } = this.#facetGroup;
    if (elements.length !== children.length || elements.some((menu, i) => menu !== children[i]))
      setChildren(this.#facetGroup, elements);
  }

  #listNames(field) {
    return [...new Set(this.#surfaces.flatMap((surface) => surface[field]))];
  }

  /** Returns the filters whose values are typed: those of the surfaces that have no facets. */
  #listValueFilters() {
    const names = this.#surfaces.flatMap(({ filters, facets }) => (facets.length ? [] : filters));
    return [...new Set(names)].filter((name) => !this.#listNames("facets").includes(name));
  }

  #togglePredicate(name) {
    const otherFilters = this.filters.filter((filter) => !isPredicate(filter, name));
    const wasActive = otherFilters.length < this.filters.length;
    this.setFilters(wasActive ? otherFilters : [...otherFilters, ["is", name]]);
  }

  #showDateForm() {
    const bounds = DATE_FILTERS.map((name) => ({ name, label: this.#view.getLabel(name) }));
    const form = renderRangeForm("date", bounds, this.filters, (filters) => {
      this.#dateMenu.close();
      this.setFilters(filters);
    });
    setChildren(this.#dateMenu.panel, form);
    form.querySelector("input").focus();
  }

  #showValueForm() {
    const renderOption = (name) => h("option", { value: name }, this.#view.getLabel(name));
    const select = h("select", {}, this.#listValueFilters().map(renderOption));
    const input = h("input", { required: true, dir: "auto" });
    const onsubmit = (event) => {
      event.preventDefault();
      this.#valueMenu.close();
      const isOther = ([name, value]) => name !== select.value || value !== input.value;
      this.setFilters([...this.filters.filter(isOther), [select.value, input.value]]);
    };
    const form = h(
      "form.fields",
      { onsubmit },
      h("label", {}, h("span", {}, "Filter"), select),
      h("label", {}, h("span", {}, "Value"), input),
      h("button.primary", {}, "Apply"),
    );
    setChildren(this.#valueMenu.panel, form);
    select.focus();
  }
}

function isPredicate([parameter, value], name) {
  return parameter === "is" && value === name;
}
