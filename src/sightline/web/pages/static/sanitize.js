// Sanitizes the two result fields that are not plain text: `safeSnippet` and `url`.

import { h } from "./dom.js";

const ENTITIES = { "&amp;": "&", "&lt;": "<", "&gt;": ">", "&quot;": '"', "&#x27;": "'" };

/**
 * Returns strings and <mark> elements for the characters from `start` to `end` of the text.
 * No HTML parser is used, so no other node can result.
 */
export function snippetToNodes(safeSnippet, start = 0, end = Infinity) {
  let offset = 0;
  return splitSnippet(safeSnippet).map((segment, index) => {
    const text = segment.slice(Math.max(start - offset, 0), Math.max(end - offset, 0));
    offset += segment.length;
    return text && index % 2 ? h("mark", {}, text) : text;
  });
}

export function snippetToText(safeSnippet) {
  return splitSnippet(safeSnippet).join("");
}

/** Returns `url` made absolute if it is http(s) or relative; otherwise null. */
export function sanitizeUrl(url) {
  if (!url || !URL.canParse(url, document.baseURI)) return null;
  const { protocol, href } = new URL(url, document.baseURI);
  return protocol === "http:" || protocol === "https:" ? href : null;
}

/** Returns unescaped segments. Those at odd indexes are highlighted. */
function splitSnippet(safeSnippet) {
  const unescapeHtml = (text) => text.replace(/&[#\w]+;/g, (entity) => ENTITIES[entity] ?? entity);
  return safeSnippet.split(/<\/?mark>/).map(unescapeHtml);
}
