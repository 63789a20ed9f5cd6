import { createSearchClient, Sightline } from "./client/index.js";

const parameters = new URLSearchParams(location.search);
document.cookie = `customer=${parameters.get("customer") === "2" ? 2 : 1}; SameSite=Strict`;

const { widgets } = instantsearch;
const search = instantsearch({
  indexName: "product",
  searchClient: createSearchClient(new Sightline({ url: "/search" })),
});

const hitOptions = {
  container: "#hits",
  templates: {
    item: (hit, { html, components }) => html`
      <h3>${components.Highlight({ hit, attribute: "title" })}</h3>
      <p>${components.Snippet({ hit, attribute: "snippet" })}</p>
      <b class="price">${hit.price.toFixed(2)}</b>
    `,
  },
};
const sorts = [
  { label: "Best match", value: "product" },
  { label: "Cheapest first", value: "product/cheapest" },
  { label: "Dearest first", value: "product/dearest" },
];

search.addWidgets([
  widgets.configure({ hitsPerPage: 6 }),
  widgets.searchBox({ container: "#search-box", placeholder: "Search the catalog" }),
  widgets.stats({ container: "#stats" }),
  widgets.sortBy({ container: "#sort", items: sorts }),
  widgets.menu({ container: "#category", attribute: "category" }),
  widgets.refinementList({ container: "#brand", attribute: "brand", searchable: true }),
  widgets.rangeInput({ container: "#price", attribute: "price" }),
  ...(parameters.has("infinite")
    ? [widgets.infiniteHits(hitOptions)]
    : [widgets.hits(hitOptions), widgets.pagination({ container: "#pagination" })]),
]);
search.start();
