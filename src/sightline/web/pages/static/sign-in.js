// Obtains the token for both pages, from the URL fragment or from a form.

import { ApiClient, waitWithNotice } from "./api.js";
import { createButton, h, setChildren } from "./dom.js";

// In session storage, the token survives a reload and is deleted with the tab.
const STORAGE_KEY = `sightline-token:${new URL("../", import.meta.url).pathname}`;
const TYPING_PAUSE_MS = 2000;

export class SignInForm {
  #token = null;
  #lastInputTime = -Infinity;
  #onChange;
  #message = h("p", { role: "status" });
  #input = h("input", {
    type: "password",
    "aria-label": "Token",
    placeholder: "Paste a token",
    autocomplete: "off",
    required: true,
  });
  #form;
  #currentUser = h("span.current-user");

  /** Calls `onChange(token, claims)` now and on every change. `command` prints a suitable token. */
  constructor(command, onChange) {
    this.#onChange = onChange;
    this.#form = h(
      "form.card.sign-in",
      { hidden: true, "aria-label": "Sign in", onsubmit: (event) => this.#handleSubmit(event) },
      h("h2", {}, "Sign in"),
      this.#message,
      h("div", {}, this.#input, h("button.primary", {}, "Sign in")),
      h("p.muted", {}, "To get one for testing, run ", h("code", {}, command), "."),
    );
    document.querySelector("main").prepend(this.#form);
    document.querySelector("nav").append(this.#currentUser);
    document.addEventListener("input", ({ target }) => {
      if (target !== this.#input) this.#lastInputTime = performance.now();
    });
    addEventListener("hashchange", () => {
      const token = popFragmentToken();
      if (token) this.#setToken(token);
    });
    this.#setToken(popFragmentToken() ?? tryStorage((storage) => storage.getItem(STORAGE_KEY)));
  }

  /** Shows the form and, if there is a current token, the `reason` why it was rejected. */
  show(reason) {
    this.#showRejection(this.#token, reason);
    this.#form.classList.toggle("sticky", scrollY > 0);
    if (!this.#form.hidden) return;
    this.#form.hidden = false;
    // Do not take the focus from a user who is typing a query.
    if (performance.now() - this.#lastInputTime > TYPING_PAUSE_MS)
      this.#input.focus({ preventScroll: true });
  }

  #showRejection(token, reason) {
    const isExpired = decodeClaims(token).exp * 1000 < Date.now();
    setChildren(
      this.#message,
      isExpired ? "Your token has expired. Paste a new one to go on." : token && reason,
    );
  }

  /** Keeps the focus in the form until the token is accepted, so a second paste also goes there. */
  async #handleSubmit(event) {
    event.preventDefault();
    const token = this.#input.value
      .replace(/^\s*["']?(Bearer\s)?|["']\s*$/gi, "")
      .replace(/\s/g, "");
    this.#input.value = "";
    this.#input.focus({ preventScroll: true });
    const api = Object.assign(new ApiClient(() => {}), { token });
    try {
      await waitWithNotice(api.sendRequest("surfaces"), () =>
        setChildren(this.#message, "The server is slow to respond."),
      );
    } catch (error) {
      if (error.status === 401) return this.#showRejection(token, error.message);
    }
    this.#setToken(token);
  }

  #setToken(token) {
    this.#token = token;
    tryStorage((storage) =>
      token ? storage.setItem(STORAGE_KEY, token) : storage.removeItem(STORAGE_KEY),
    );
    const claims = decodeClaims(token);
    const userLabel = claims.sub != null && h("bdi", {}, `User ${claims.sub}`);
    const signOutButton = createButton("text-button", "Sign out", () => this.#setToken(null));
    // With anonymous surfaces there is no 401 to show the form.
    const signInButton = createButton("text-button", "Use a token", () => {
      this.show();
      this.#input.focus();
    });
    setChildren(this.#currentUser, token ? [userLabel, signOutButton] : signInButton);
    this.#form.hidden = true;
    this.#onChange(token, claims);
  }
}

/** Returns the token in the URL fragment, or null, and removes it from the URL. */
function popFragmentToken() {
  const token = new URLSearchParams(location.hash.slice(1)).get("token");
  if (token !== null) history.replaceState(null, "", location.pathname + location.search);
  return token;
}

/** Returns the claims of `token` without verifying them. Use them only for display. */
function decodeClaims(token) {
  try {
    const binary = atob(token.split(".")[1].replaceAll("-", "+").replaceAll("_", "/"));
    const bytes = Uint8Array.from(binary, (character) => character.charCodeAt(0));
    return JSON.parse(new TextDecoder().decode(bytes)) ?? {};
  } catch {
    return {};
  }
}

/**
 * Returns `operation(sessionStorage)`, or null if the browser blocks storage along with cookies.
 * The token then lasts until a reload.
 */
function tryStorage(operation) {
  try {
    return operation(sessionStorage);
  } catch {
    return null;
  }
}
