// Translation and errors. tests/e2e/browser/test_shop.py runs the client against a real server.
import assert from "node:assert/strict";
import { test } from "node:test";
import { createSearchClient, Sightline } from "../dist/index.js";
import { translateRequest } from "../dist/instantsearch/requests.js";
import { translatePage } from "../dist/instantsearch/responses.js";

const translateFilters = (params) => translateRequest({ indexName: "product", params }).filters;

test("facet filters become any-of, all-of and none-of", () => {
  const facetFilters = [["brand:a:b", "brand:\\-c"], "tag:x", ["tag:y"], "tag:-z", []];
  assert.deepEqual(translateFilters({ facetFilters }), {
    brand: ["a:b", "-c"],
    "tag.all": ["x", "y"],
    "tag.not": ["z"],
  });
});

test("the stricter of two bounds is kept", () => {
  const numericFilters = ["price>=9", "price >= 10", "price<100", "price<20", "size=4", "size!=5"];
  assert.deepEqual(translateFilters({ numericFilters }), {
    "price.gte": ["10"],
    "price.lt": ["20"],
    "size.gte": ["4"],
    "size.lte": ["4"],
    "size.not": ["5"],
  });
});

test("a refinement narrows the default filters", async () => {
  const filters = { "tag.all": "x", "tag.not": ["y"], "price.lte": 20, size: [1, 2] };
  const params = { facetFilters: [["tag:a"], "tag:-b"], numericFilters: ["price<=50"] };
  let searches;
  const multiSearch = async (value) => {
    searches = value;
    return [];
  };
  await createSearchClient({ multiSearch }, { filters }).search([{ indexName: "product", params }]);
  assert.deepEqual(searches[0].filters, {
    "tag.all": ["x", "a"],
    "tag.not": ["y", "b"],
    "price.lte": ["20"],
    size: [1, 2],
  });
});

test("a filter that cannot be expressed is an error", async () => {
  for (const params of [
    { filters: "price > 1" },
    { tagFilters: ["a"] },
    { facetFilters: [["brand:a", "tag:b"]] },
    { facetFilters: [["brand:a", "brand:-b"]] },
    { facetFilters: ["brand"] },
    { numericFilters: [["price<1", "price>2"]] },
  ]) {
    assert.throws(() => translateFilters(params), new RegExp(Object.keys(params)[0]));
  }
  const search = new Sightline({ url: "/" }).search({ filters: { brand: [] } });
  await assert.rejects(search, /brand is an empty list/);
});

test("highlights are unescaped text, in which a typed tag is no highlight", () => {
  const safeSnippet = "&lt;b&gt; &amp;lt; <mark>it&#x27;s</mark>";
  const page = { results: [{ id: "1", title: "[[A]]", safeSnippet }], degraded: [] };
  const params = { highlightPreTag: "[[", highlightPostTag: "]]]" };
  const [hit] = translatePage(page, { indexName: "product", params }, 0).hits;
  assert.equal(hit._snippetResult.snippet.value, "<b> &lt; [[it's]]]");
  assert.equal(hit._highlightResult.title.value, "[\u2060[A]]");
});

test("an error response gives its code and hint, or else its status", async () => {
  const createClient = (response) => new Sightline({ url: "/", fetch: async () => response });
  const problem = { code: "rate_limited", detail: "Too many.", hint: "Wait." };
  await assert.rejects(
    createSearchClient(createClient(Response.json(problem, { status: 429 }))).search([
      { indexName: "product" },
    ]),
    { code: "rate_limited", message: "Too many. Wait." },
  );
  await assert.rejects(createClient(new Response("<html>", { status: 502 })).open("a", "b"), {
    status: 502,
    message: "status 502",
  });
});
