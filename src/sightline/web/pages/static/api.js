// HTTP API client. Every failure is thrown as an ApiError, whose message can be displayed.

const REQUEST_TIMEOUT_MS = 60_000;
const SLOW_RESPONSE_MS = 4000;

export class ApiError extends Error {
  /** Whether the page has asked the user to sign in, after a 401. */
  isHandled = false;

  /** `status` is the HTTP status, or 0 if there was no response. */
  constructor(status, message) {
    super(message);
    this.status = status;
  }
}

export class ApiClient {
  /** A token, a function that returns one, or null. */
  token = null;
  /** The parent of this directory, so that any mount prefix works. */
  baseUrl = new URL("../", import.meta.url);
  /** Whether cross-origin requests include cookies. */
  includeCookies = false;
  #onUnauthorized;

  /** `onUnauthorized(reason)` is called for each 401, and returns whether it is handled. */
  constructor(onUnauthorized) {
    this.#onUnauthorized = onUnauthorized;
  }

  async sendRequest(path, options = {}) {
    try {
      return await this.#fetchJson(path, options);
    } catch (error) {
      if (error.status === 401 && !options.signal?.aborted)
        error.isHandled = Boolean(this.#onUnauthorized(error.message));
      throw error;
    }
  }

  async #fetchJson(path, { method = "GET", query, body, signal }) {
    const url = new URL(`api/v1/${path}`, this.baseUrl);
    url.search = new URLSearchParams(query);
    const fetchResponse = async (refresh) => {
      const headers = await this.#buildHeaders(refresh);
      const signals = [AbortSignal.timeout(REQUEST_TIMEOUT_MS), ...(signal ? [signal] : [])];
      const credentials = this.includeCookies ? "include" : "same-origin";
      const request = { method, headers, body, credentials, signal: AbortSignal.any(signals) };
      return fetch(url, request).catch(({ name }) => {
        const cause = name === "TimeoutError" ? "did not respond" : "could not be reached";
        throw new ApiError(0, `The server ${cause}.`);
      });
    };
    let response = await fetchResponse(false);
    if (response.status === 401 && typeof this.token === "function")
      response = await fetchResponse(true);
    const payload = await response.json().catch(() => null);
    if (response.ok && payload) return payload;
    throw new ApiError(response.status, formatProblem(payload, response.status));
  }

  async #buildHeaders(refresh) {
    try {
      const token = typeof this.token === "function" ? await this.token({ refresh }) : this.token;
      return new Headers(token ? { Authorization: `Bearer ${token}` } : {});
    } catch {
      throw new ApiError(401, "No valid token could be obtained.");
    }
  }
}

/** Awaits `request`, and calls `onSlow()` if it is still pending after SLOW_RESPONSE_MS. */
export async function waitWithNotice(request, onSlow) {
  const timer = setTimeout(onSlow, SLOW_RESPONSE_MS);
  try {
    return await request;
  } finally {
    clearTimeout(timer);
  }
}

/** Returns the message for an application/problem+json body. */
function formatProblem(problem, status) {
  if (typeof problem?.detail !== "string") return `The server's response (${status}) is invalid.`;
  const { detail, hint } = problem;
  return `${detail.charAt(0).toUpperCase()}${detail.slice(1)} ${hint ?? ""}`.trim();
}
