// Synchronizes a component's state with the page URL, preserving unrelated query parameters.

import { mergeIntoAddress, parseState } from "./state.js";

export function keepInAddress(search) {
  let lastCause = null;
  const restoreState = () => {
    lastCause = null;
    search.state = parseState(new URLSearchParams(location.search));
  };
  history.scrollRestoration = "manual";
  addEventListener("popstate", restoreState);
  restoreState();

  search.addEventListener("sightline-change", ({ detail: { state, cause } }) => {
    const url = new URL(location);
    url.search = mergeIntoAddress(state);
    // Consecutive "typing" changes share one history entry.
    const isSameEntry = cause === "scrolling" || (cause === "typing" && lastCause === "typing");
    if (url.href !== location.href)
      history[isSameEntry ? "replaceState" : "pushState"](null, "", url);
    if (cause !== "scrolling") lastCause = cause;
  });
}
