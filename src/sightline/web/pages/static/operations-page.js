// Entry point of the page at /operations: polls the status and sends admin commands.

import { ApiClient, waitWithNotice } from "./api.js";
import { h, patchChildren, setChildren } from "./dom.js";
import { LagPlot } from "./operations-lag.js";
import { SynonymEditor } from "./operations-synonyms.js";
import * as tables from "./operations-tables.js";
import { SignInForm } from "./sign-in.js";

const MIN_POLL_INTERVAL_MS = 2000;
const MAX_POLL_INTERVAL_MS = 30_000;
const TOAST_MS = 6000;
const COMMANDS = {
  rebuild: {
    path: "rebuild",
    formatPrompt: (name) =>
      `Build a new index for ${name}? The present one serves until it is ready.`,
    successMessage: "The rebuild is queued.",
  },
  rollback: {
    path: "rollback",
    formatPrompt: (name) => `Go back to the previous index of ${name}?`,
    successMessage: "The rollback is queued.",
  },
  retry: { path: "quarantine/retry", successMessage: "The retry is queued." },
};

const getElement = (id) => document.getElementById(id);
const dashboard = getElement("dashboard");
const api = new ApiClient((reason) => signInForm.show(reason));
const lagPlot = new LagPlot(getElement("lag"));
const synonymEditor = new SynonymEditor(api, getElement("synonyms"));
let pollController, pollTimer, toastTimer;

const signInForm = new SignInForm("sightline token USER --admin", (token) => {
  api.token = token;
  dashboard.hidden = true;
  pollStatus();
});
document.addEventListener("visibilitychange", () => document.hidden || pollStatus());
dashboard.addEventListener("click", ({ target }) => {
  const { command, surface } = target.dataset;
  if (command && target.ariaDisabled !== "true") sendCommand(COMMANDS[command], surface);
});

async function pollStatus() {
  clearTimeout(pollTimer);
  pollController?.abort();
  const { signal } = (pollController = new AbortController());
  const startTime = performance.now();
  try {
    const requests = Promise.all([
      api.sendRequest("admin/status", { signal }),
      api.sendRequest("admin/erasures", { query: { open: true, limit: 50 }, signal }),
      api.sendRequest("admin/erasures", { query: { limit: 10 }, signal }),
    ]);
    const responses = await waitWithNotice(requests, () => {
      if (!signal.aborted) renderPollError(new Error("The server is slow to respond."));
    });
    if (signal.aborted) return;
    renderDashboard(...responses);
  } catch (error) {
    if (signal.aborted) return;
    if (error.status === 401 || error.status === 403) {
      dashboard.hidden = true;
      setChildren(getElement("poll-error"));
      signInForm.show(error.message);
      return;
    }
    renderPollError(error);
  }
  // Counting a large index is slow. Scale the interval to bound the load on the database.
  const interval = Math.max(MIN_POLL_INTERVAL_MS, 5 * (performance.now() - startTime));
  pollTimer = setTimeout(
    () => document.hidden || pollStatus(),
    Math.min(interval, MAX_POLL_INTERVAL_MS),
  );
}

function renderDashboard(status, open, latest) {
  if (dashboard.hidden) synonymEditor.initialize();
  dashboard.hidden = false;
  dashboard.classList.remove("stale");
  setChildren(getElement("poll-error"));
  patchChildren(getElement("alerts"), tables.renderAlerts(status));
  patchChildren(getElement("totals"), tables.renderTotals(status));
  patchChildren(getElement("surfaces"), tables.renderSurfaces(status));
  const completed = latest.erasures.filter((erasure) => erasure.completedAt);
  patchChildren(
    getElement("erasures"),
    tables.renderErasures(status, [...open.erasures.reverse(), ...completed]),
  );
  patchChildren(getElement("quarantine"), tables.renderQuarantine(status));
  lagPlot.addSample(status);
}

function renderPollError(error) {
  dashboard.classList.add("stale");
  const staleWarning = !dashboard.hidden && " What follows is out of date.";
  const text = [
    h("strong", {}, "The status cannot be read."),
    " ",
    error.message,
    staleWarning,
    " Trying again.",
  ];
  patchChildren(getElement("poll-error"), h("div.notice.error", {}, h("p", {}, text)));
}

async function sendCommand({ path, formatPrompt, successMessage }, surface) {
  if (formatPrompt && !confirm(formatPrompt(surface))) return;
  const request = api.sendRequest(`admin/${path}`, {
    method: "POST",
    query: surface && { surface },
  });
  const message = await request.then(
    () => successMessage,
    (error) => `That failed. ${error.message}`,
  );
  setChildren(getElement("toast"), h("p", {}, message));
  clearTimeout(toastTimer);
  if (message === successMessage)
    toastTimer = setTimeout(() => setChildren(getElement("toast")), TOAST_MS);
  pollStatus();
}
