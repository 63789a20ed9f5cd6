// Compiled and never run: the public types must fit InstantSearch's, and reject mistakes.
import instantsearch from "instantsearch.js";
import { createSearchClient, Sightline } from "../src/index.js";

const sightline = new Sightline({ url: "/search" });
instantsearch({ indexName: "product", searchClient: createSearchClient(sightline) });

const page = await sightline.search({ q: "lamp", total: true, filters: { "price.lte": 20 } });
export const snippet: string | undefined = page.results[0]?.safeSnippet;
// @ts-expect-error
await sightline.search({ match: "most" });
