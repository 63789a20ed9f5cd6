/** A typed client for the search routes of the HTTP API. */

import type { components, paths } from "./schema.js";

type Schemas = components["schemas"];
type QueryOf<Path extends "/api/v1/search" | "/api/v1/suggest"> = NonNullable<
  paths[Path]["get"]["parameters"]["query"]
>;

export type Page = Schemas["Page"];
export type Result = Schemas["Result"];
export type Resource = Schemas["Resource"];
export type Facet = Schemas["Facet"];
export type Suggestions = Schemas["Suggestions"];
export type FilterValue = string | number | boolean;
/** Values by filter name, which may end in `.gt`, `.gte`, `.lt`, `.lte`, `.all` or `.not`. */
export type Filters = Record<string, FilterValue | readonly FilterValue[] | undefined>;
export type SearchParameters = QueryOf<"/api/v1/search"> & { filters?: Filters };
export type SuggestParameters = QueryOf<"/api/v1/suggest"> & { filters?: Filters };

export interface ClientOptions {
  /** The URL under which the API serves `/api/v1`. */
  url: string;
  /** The user's JWT, or a function that is called for it before each request. */
  token?: string | (() => string | undefined | Promise<string | undefined>);
  /** `"include"` sends cookies to another origin. */
  credentials?: RequestCredentials;
  fetch?: typeof fetch;
}

export interface RequestOptions {
  signal?: AbortSignal;
}

/** A response with an error status. `code` is that of the API, unless a proxy responded. */
export class SightlineError extends Error {
  override readonly name = "SightlineError";
  readonly status: number;
  readonly code: string | undefined;

  constructor(status: number, problem: { code?: string; detail?: string; hint?: string | null }) {
    super([problem.detail ?? `status ${status}`, problem.hint].filter(Boolean).join(" "));
    this.status = status;
    this.code = problem.code;
  }
}

export class Sightline {
  readonly #options: ClientOptions;

  constructor(options: ClientOptions) {
    this.#options = options;
  }

  /** Returns one page of the results that the user may see now. */
  async search(parameters: SearchParameters, options?: RequestOptions): Promise<Page> {
    return this.#sendRequest(`search?${encodeQuery(parameters)}`, options);
  }

  /** Returns a page for each of `searches`, from one request. */
  async multiSearch(searches: SearchParameters[], options?: RequestOptions): Promise<Page[]> {
    const body = JSON.stringify({ searches: searches.map(encodeQuery) });
    return (await this.#sendRequest<Schemas["Pages"]>("multi-search", options, body)).pages;
  }

  /** Returns completions or corrections of `parameters.q`. */
  async suggest(parameters: SuggestParameters, options?: RequestOptions): Promise<Suggestions> {
    return this.#sendRequest(`suggest?${encodeQuery(parameters)}`, options);
  }

  /** Authorizes one result again, and returns it with its full text. */
  async open(type: string, id: string, options?: RequestOptions): Promise<Resource> {
    const path = [type, id].map(encodeURIComponent).join("/");
    return this.#sendRequest(`resources/${path}`, options);
  }

  async #sendRequest<Body>(path: string, options?: RequestOptions, body?: string): Promise<Body> {
    const { url, token, credentials, fetch: sendRequest = fetch } = this.#options;
    const jwt = typeof token === "function" ? await token() : token;
    const response = await sendRequest(`${url.replace(/\/$/, "")}/api/v1/${path}`, {
      method: body ? "POST" : "GET",
      headers: {
        ...(jwt && { Authorization: `Bearer ${jwt}` }),
        ...(body && { "Content-Type": "application/json" }),
      },
      body,
      credentials,
      signal: options?.signal,
    });
    if (!response.ok) {
      throw new SightlineError(response.status, (await response.json().catch(() => null)) ?? {});
    }
    return response.json();
  }
}

function encodeQuery({ filters = {}, ...parameters }: SearchParameters): string {
  for (const [name, value] of Object.entries(filters)) {
    // A URL cannot express it, and without the filter the search would be wider than intended.
    if (Array.isArray(value) && !value.length && !/\.(all|not)$/.test(name)) {
      throw new RangeError(`the filter ${name} is an empty list; pass undefined to omit it`);
    }
  }
  const query = new URLSearchParams();
  for (const [name, value] of Object.entries({ ...parameters, ...filters })) {
    for (const item of [value ?? []].flat()) {
      query.append(name, String(item));
    }
  }
  return query.toString();
}
