// Renders the sections of the operations page from the status response.

import { h } from "./dom.js";
import { formatBytes, formatCount, formatDateTime, formatDuration } from "./format.js";

const STATE_BADGES = {
  ready: ["success", "Ready"],
  backfilling: ["warning", "Backfilling"],
  new: ["warning", "Not built"],
};

export function renderAlerts({ alerts, warnings }) {
  const renderNotice = (selector, noun, messages) => {
    const heading = h("strong", {}, formatCount(messages.length, noun));
    const items = messages.map((message) => h("li", {}, message));
    return h(selector, {}, h("div", {}, heading, h("ul", {}, items)));
  };
  return [
    alerts.length
      ? renderNotice("div.notice.error", "alert", alerts)
      : h("div.notice.success", {}, h("p", {}, h("strong", {}, "No alerts."))),
    warnings.length > 0 && renderNotice("div.notice", "warning", warnings),
  ];
}

export function renderTotals({ surfaces, erasures, searches, workerRunning }) {
  const renderTotal = (name, value) => h("div.card", {}, h("dt", {}, name), h("dd", {}, value));
  return [
    renderTotal("Documents", sumField(surfaces, "documents").toLocaleString()),
    renderTotal("Changes waiting", sumField(surfaces, "pending").toLocaleString()),
    renderTotal("Erasures open", erasures.open.toLocaleString()),
    renderTotal("Worker", workerRunning ? "Running" : "Stopped"),
    renderTotal("Mean search time", searches.count ? formatDuration(searches.meanSeconds) : "–"),
  ];
}

export function renderSurfaces({ surfaces, backfills }) {
  if (!surfaces.length) return h("p.muted", {}, "No surface is installed.");
  const renderRow = (surface) => {
    const [severity, state] = getStateBadge(surface);
    const name = surface.surface;
    const isBuilding = surface.buildingVersion != null || surface.state !== "ready";
    const backfill = backfills.find((backfill) => backfill.surface === name);
    return [
      name,
      h(`span.state.${severity}`, {}, state),
      surface.documents.toLocaleString(),
      surface.pending.toLocaleString(),
      formatDuration(surface.lagSeconds),
      formatBytes(surface.diskBytes),
      isBuilding || surface.waitingForWorker
        ? renderBuildProgress(surface, backfill)
        : `v${surface.version}`,
      [
        surface.rollbackVersion != null
          ? renderCommandButton("rollback", "Roll back", name)
          : h("span"),
        renderCommandButton("rebuild", "Rebuild", name, isBuilding),
      ],
    ];
  };
  const headers = ["Surface", "State", "Documents", "Waiting", "Lag", "On disk", "Index", ""];
  return renderTable("surfaces", headers, surfaces.map(renderRow));
}

export function renderErasures({ erasures, now }, entries) {
  const { open, overdue, completed, late, p99Seconds, unscrubbed } = erasures;
  const summary = [
    `${open} open, ${overdue} overdue. In the last day: ${completed} completed, ${late} late`,
    completed ? `, 99% within ${formatDuration(p99Seconds)}.` : ".",
    unscrubbed > 0 && ` ${unscrubbed} still to be scrubbed from the files.`,
  ];
  const renderRow = (erasure) => [
    erasure.surface,
    h("code", {}, erasure.key ?? (erasure.filter ? `${erasure.filter}=${erasure.value}` : "–")),
    erasure.reason,
    formatDateTime(erasure.requestedAt),
    renderDeadlineProgress(erasure, now),
  ];
  const headers = ["Surface", "Key", "Reason", "Requested", "Deadline"];
  return [
    h("p.muted", {}, summary),
    entries.length > 0 && renderTable("erasures", headers, entries.map(renderRow)),
  ];
}

export function renderQuarantine({ surfaces, quarantined }) {
  const quarantinedCount = sumField(surfaces, "quarantined");
  const refusedCount = sumField(surfaces, "refused");
  const summary = [
    quarantinedCount
      ? `${formatCount(quarantinedCount, "document")} left out of the index.`
      : "Nothing is in quarantine.",
    quarantinedCount > quarantined.length && ` These are the first ${quarantined.length}.`,
    refusedCount > 0 &&
      ` ${formatCount(refusedCount, "document")} indexed without the long content.`,
  ];
  const rows = quarantined.map(({ surface, key, cause }) => [surface, h("code", {}, key), cause]);
  return [
    h(
      "div.row",
      {},
      h("p.muted", {}, summary),
      quarantinedCount + refusedCount > 0 && renderCommandButton("retry", "Retry all"),
    ),
    quarantinedCount > 0 && renderTable("quarantine", ["Surface", "Key", "Cause"], rows),
  ];
}

function getStateBadge({ state, available, waitingForWorker }) {
  if (!available) return ["error", "Unavailable"];
  return waitingForWorker && state === "backfilling"
    ? ["warning", "Incomplete"]
    : STATE_BADGES[state];
}

/** Without a `backfill`, the version is catching up or in validation, for an unknown time. */
function renderBuildProgress({ surface, version, buildingVersion, waitingForWorker }, backfill) {
  if (waitingForWorker) return `v${buildingVersion ?? version} is waiting: no worker is running`;
  const progress = backfill?.estimated ? { value: backfill.done, max: backfill.estimated } : {};
  const countText =
    progress.max && `: ${backfill.done.toLocaleString()} of ${backfill.estimated.toLocaleString()}`;
  const text = [
    backfill ? "Building" : "Checking",
    ` v${buildingVersion ?? version}`,
    countText || "",
  ];
  return h(
    "div.progress-row",
    {},
    h("progress", { ...progress, "aria-label": `Progress of ${surface}` }),
    text,
  );
}

function renderDeadlineProgress({ requestedAt, dueAt, completedAt }, now) {
  const getSecondsSinceRequest = (timestamp) =>
    Math.max(new Date(timestamp) - new Date(requestedAt), 0) / 1000;
  const allowedSeconds = getSecondsSinceRequest(dueAt);
  const elapsedSeconds = getSecondsSinceRequest(completedAt ?? now);
  const isOverdue = elapsedSeconds > allowedSeconds;
  const text = completedAt
    ? `Done${isOverdue ? " late," : ""} in ${formatDuration(elapsedSeconds)}`
    : isOverdue
      ? `Overdue by ${formatDuration(elapsedSeconds - allowedSeconds)}`
      : `${formatDuration(allowedSeconds - elapsedSeconds)} left`;
  const bar = h("progress", {
    value: elapsedSeconds,
    max: allowedSeconds,
    "aria-label": "Time used",
  });
  return h(isOverdue ? "div.progress-row.overdue" : "div.progress-row", {}, bar, text);
}

function renderCommandButton(command, label, surface, isDisabled) {
  return h(
    "button.secondary",
    {
      type: "button",
      "data-command": command,
      "data-surface": surface,
      "aria-label": surface && `${label} ${surface}`,
      // The `disabled` attribute would remove the focus.
      "aria-disabled": isDisabled && "true",
    },
    label,
  );
}

function renderTable(className, headers, rows) {
  const renderCell = (content, index) =>
    index
      ? h("td", { "data-header": headers[index] }, content)
      : h("th", { scope: "row" }, content);
  const headerRow = h(
    "tr",
    {},
    headers.map((text) => (text ? h("th", { scope: "col" }, text) : h("td"))),
  );
  const bodyRows = rows.map((cells) => h("tr", {}, cells.map(renderCell)));
  return h(`table.${className}`, {}, h("thead", {}, headerRow), h("tbody", {}, bodyRows));
}

function sumField(records, field) {
  return records.reduce((total, record) => total + record[field], 0);
}
