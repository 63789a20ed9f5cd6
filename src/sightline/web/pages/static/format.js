// Formats identifiers, timestamps and quantities for display.

/** Converts "fromUserIds" or "from_user_ids" to "From user ids". */
export function humanizeName(name) {
  const words = name
    .replace(/(\p{Ll})(\p{Lu})/gu, "$1 $2")
    .replaceAll("_", " ")
    .toLowerCase();
  return words.charAt(0).toUpperCase() + words.slice(1);
}

export function formatDate(timestamp) {
  return new Date(timestamp).toLocaleDateString(undefined, { dateStyle: "medium" });
}

export function formatDateTime(timestamp) {
  return new Date(timestamp).toLocaleString(undefined, { dateStyle: "medium", timeStyle: "short" });
}

/** Formats an offset into a recording as 1:05 or 1:01:05. */
export function formatTimecode(offsetSeconds) {
  const [hours, minutes, seconds] = [
    offsetSeconds / 3600,
    (offsetSeconds / 60) % 60,
    offsetSeconds % 60,
  ].map(Math.floor);
  const padNumber = (number) => String(number).padStart(2, "0");
  return `${hours ? `${hours}:${padNumber(minutes)}` : minutes}:${padNumber(seconds)}`;
}

export function formatDuration(seconds) {
  if (seconds === 0) return "0 s";
  const units = [
    [172800, 86400, "d"],
    [7200, 3600, "h"],
    [120, 60, "min"],
    [1, 1, "s"],
  ];
  const [, unitSeconds, unit] = units.find(([minSeconds]) => seconds >= minSeconds) ?? [
    0,
    0.001,
    "ms",
  ];
  return `${formatNumber(seconds / unitSeconds)} ${unit}`;
}

export function formatBytes(byteCount) {
  const exponent = Math.min(Math.floor(Math.log10(Math.max(byteCount, 1)) / 3), 4);
  return `${formatNumber(byteCount / 1000 ** exponent)} ${["B", "kB", "MB", "GB", "TB"][exponent]}`;
}

export function formatCount(count, singular, plural = `${singular}s`) {
  return `${count.toLocaleString()} ${count === 1 ? singular : plural}`;
}

/** Formats a count whose `relation` is "eq" as 212, and one that is a lower bound as 10,000+. */
export function formatTotal({ value, relation }) {
  return `${value.toLocaleString()}${relation === "gte" ? "+" : ""}`;
}

export function formatFacetValue(value) {
  const text = String(value);
  return text === "true" ? "Yes" : text === "false" ? "No" : text;
}

function formatNumber(number) {
  return number.toLocaleString(undefined, { maximumFractionDigits: number < 10 ? 1 : 0 });
}
