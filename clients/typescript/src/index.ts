export * from "./client.js";
export { createSearchClient } from "./instantsearch/search-client.js";
