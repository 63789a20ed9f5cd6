// The demo page: two users' search components, synchronized to the same query.

import { ApiClient } from "../pages/api.js";
import { createButton, h, setChildren } from "../pages/dom.js";
import { keepInAddress } from "../pages/sightline-search.js";
import { isSameSearch } from "../pages/state.js";

const DEFAULT_QUERY = "starter";
const DEFAULT_USER_IDS = { left: "2", right: "3" };
const LABELS = {
  serverIds: "Server",
  channelIds: "Channel",
  fromUserIds: "Author",
  courseIds: "Course",
  sourceKinds: "Source",
};
const EXAMPLES = [
  { q: "starter", type: "", note: "In channels, private messages and lessons" },
  { q: "dutch oven", type: "", note: "In a channel that newcomers cannot read" },
  { q: "my jar smells bad", type: "vault", note: "The moment in a video" },
  { q: "from:ines in:starter-help", type: "", note: "Operators" },
  { q: "is:starred", type: "", note: "What each person has starred" },
  { q: "thermometre", type: "", note: "A typo" },
];

const getElement = (id) => document.getElementById(id);
const api = new ApiClient(() => {});
const sendControl = (path, query) => api.sendRequest(`demo/${path}`, { method: "POST", query });
const { users, channels, warning, changed } = await sendControl("context").catch((error) => {
  setChildren(getElement("warning"), h("p.notice.error", {}, error.message));
  throw error;
});

if (!location.search) history.replaceState(null, "", `?q=${DEFAULT_QUERY}`);
const panes = ["left", "right"].map(createPane);
const [left, right] = panes.map(({ search }) => search);
setChildren(
  getElement("panes"),
  panes.map(({ element }) => element),
);
setChildren(getElement("warning"), warning && h("p.notice", {}, warning));
if (changed) showToast("The example's data has been changed.", true);

// The URL stores the left component's state. A new search in either is copied to the other.
const syncRightPane = () => (right.state = { ...left.state, at: 0, open: null });
keepInAddress(left);
syncRightPane();
addEventListener("popstate", syncRightPane);
left.addEventListener(
  "sightline-change",
  () => isSameSearch(left.state, right.state) || syncRightPane(),
);
right.addEventListener("sightline-change", ({ detail: { state, cause } }) => {
  if (!isSameSearch(left.state, state)) submitSearch(state, cause);
});
setChildren(
  getElement("examples"),
  "Try",
  EXAMPLES.map(({ note, ...state }) =>
    createButton("secondary", state.q, () => submitSearch(state), { title: note }),
  ),
);

getElement("split-view").checked = matchMedia("(width > 52rem)").matches;
getElement("split-view").addEventListener("change", updateLayout);
updateLayout();
getElement("operations").addEventListener("click", () =>
  runAction(async () => {
    const { token } = await sendControl("token", { user: users[0].id, admin: true });
    location.assign(`operations#token=${token}`);
  }),
);

function submitSearch(state, cause = "choosing") {
  left.state = { ...state, at: 0, open: null };
  left.dispatchEvent(new CustomEvent("sightline-change", { detail: { state: left.state, cause } }));
}

function createPane(side) {
  const search = h("sightline-search", { shortcut: side === "left" });
  const avatar = h("span.avatar", { "aria-hidden": "true" });
  const options = users.map(({ id, name, role }) => h("option", { value: id }, `${name}, ${role}`));
  const select = h("select", { "aria-label": `Person on the ${side}` }, options);
  let user;
  const syncUser = () => {
    if (user === getUser(side)) return;
    user = getUser(side);
    select.value = user.id;
    const { id } = user;
    let token;
    setChildren(avatar, user.name[0]);
    search.options = {
      labels: LABELS,
      examples: EXAMPLES,
      url: () => null,
      address: side === "right" ? swapUsers : undefined,
      moreLabel: ({ sourceKind }) =>
        ["course", "module"].includes(sourceKind) ? null : "More from this lesson",
      actions: (result) => getActions(result, user),
    };
    search.token = async ({ refresh }) => {
      if (refresh || !token) ({ token } = await sendControl("token", { user: id }));
      return token;
    };
  };
  select.addEventListener("change", () => {
    const url = new URL(location);
    url.searchParams.set(side, select.value);
    history.pushState(null, "", url);
    syncUser();
  });
  addEventListener("popstate", syncUser);
  syncUser();
  const header = h("label.user-picker", {}, avatar, h("span.muted", {}, "Searching as"), select);
  return { search, element: h(`section.card.${side}`, {}, header, search) };
}

/** Returns the user whom the URL names for the pane `side`. */
function getUser(side) {
  const findUser = (id) => users.find((user) => user.id === id);
  const parameters = new URLSearchParams(location.search);
  return findUser(parameters.get(side)) ?? findUser(DEFAULT_USER_IDS[side]);
}

/** A link opens its result in the left pane, so the right pane's links swap the two users. */
function swapUsers(parameters) {
  parameters.set("left", getUser("right").id);
  parameters.set("right", getUser("left").id);
  return parameters;
}

function getActions(result, user) {
  if (result.resourceType !== "message") return [];
  const channel = channels[result.channelId];
  const createAction = (label, name, values, successMessage) => ({
    label,
    run: () => applyChange(name, values, successMessage),
  });
  const deleteAction = createAction(
    "Delete",
    "delete_message",
    { message: result.id },
    "The message is deleted.",
  );
  // A server's admin can read all its channels, regardless of their rules.
  if (channel?.kind !== "channel" || user.adminOf.includes(result.serverId)) return [deleteAction];
  const removeAction = createAction(
    `Remove ${user.name} from ${channel.name}`,
    "remove_from_channel",
    { user: user.id, channel: channel.rootId },
    `${user.name} is out of ${channel.name}.`,
  );
  return [deleteAction, removeAction];
}

function applyChange(name, values, successMessage) {
  return runAction(async () => {
    await sendControl(`changes/${name}`, values);
    showToast(successMessage, true);
    await Promise.all([left.refresh(), right.refresh()]);
  });
}

function undoChanges() {
  return runAction(async () => {
    await sendControl("undo");
    setChildren(getElement("toast"));
    left.focus();
    await Promise.all([left.refresh(), right.refresh()]);
  });
}

function runAction(action) {
  return action().catch((error) => showToast(`That failed. ${error.message}`, false));
}

function showToast(text, canUndo) {
  setChildren(
    getElement("toast"),
    h("div", {}, h("p", {}, text), canUndo && createButton("secondary", "Undo all", undoChanges)),
  );
}

function updateLayout() {
  const isSplit = getElement("split-view").checked;
  panes[1].element.hidden = !isSplit;
  document.body.classList.toggle("narrow", !isSplit);
}
