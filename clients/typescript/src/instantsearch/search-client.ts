/** The `searchClient` of InstantSearch. */

import type { SearchParameters, Sightline } from "../client.js";
import { translateRequest, type WidgetRequest } from "./requests.js";
import { translatePage } from "./responses.js";

/**
 * Returns a `searchClient` that sends all the searches of one change in one HTTP request.
 * It caches nothing, since a cached page could show what the user may no longer see.
 *
 * `defaults` are parameters that no widget sets, such as `timeZone` or `is`.
 */
export function createSearchClient(sightline: Sightline, defaults: SearchParameters = {}) {
  return {
    // InstantSearch types a response with Algolia's client, which is not a dependency.
    // biome-ignore lint/suspicious/noExplicitAny: see above
    async search(requests: readonly { indexName: string; params?: object }[]): Promise<any> {
      const widgetRequests: readonly WidgetRequest[] = requests;
      const searches = widgetRequests.map((request) => {
        const search = translateRequest(request, defaults.filters);
        return { ...defaults, ...search, sort: search.sort ?? defaults.sort };
      });
      const startedAt = performance.now();
      const pages = searches.length ? await sightline.multiSearch(searches) : [];
      const duration = Math.round((performance.now() - startedAt) / pages.length);
      return {
        results: pages.map((page, index) =>
          translatePage(page, widgetRequests[index] as WidgetRequest, duration),
        ),
      };
    },
  };
}
