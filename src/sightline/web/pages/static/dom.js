// DOM construction. A string becomes a text node or an attribute value, never markup.

/**
 * Creates an element, in hyperscript notation: h("a.title", { href, onclick }, "text", child).
 * Attributes and children that are false, null or undefined are omitted.
 */
export function h(selector, attributes, ...children) {
  const [tag, ...classes] = selector.split(".");
  const element = document.createElement(tag);
  if (classes.length) element.className = classes.join(" ");
  return initializeElement(element, attributes, children);
}

export function createSvgElement(tag, attributes, ...children) {
  return initializeElement(
    document.createElementNS("http://www.w3.org/2000/svg", tag),
    attributes,
    children,
  );
}

export function createButton(className, label, onclick, attributes) {
  return h(`button.${className}`, { type: "button", onclick, ...attributes }, label);
}

export function setChildren(element, ...children) {
  element.replaceChildren(...flattenChildren(children));
}

/** Like `setChildren`, but reuses existing nodes, preserving focus, selection and listeners. */
export function patchChildren(element, ...children) {
  const newNodes = flattenChildren(children).map((child) =>
    child instanceof Node ? child : new Text(child),
  );
  newNodes.forEach((newNode, index) => {
    const oldNode = element.childNodes[index];
    if (!oldNode) element.append(newNode);
    else if (oldNode.nodeName !== newNode.nodeName) oldNode.replaceWith(newNode);
    else if (!oldNode.isEqualNode(newNode)) patchNode(oldNode, newNode);
  });
  while (element.childNodes.length > newNodes.length) element.lastChild.remove();
}

/** Makes the buttons in `container` one tab stop. An arrow key calls `onMove(focusedButton)`. */
export function enableRovingFocus(container, onMove) {
  container.addEventListener("keydown", (event) => {
    const buttons = [...container.querySelectorAll("button")];
    const index = buttons.indexOf(event.target);
    const indexByKey = {
      ArrowLeft: index - 1,
      ArrowRight: (index + 1) % buttons.length,
      Home: 0,
      End: -1,
    };
    if (!(event.key in indexByKey) || event.altKey || event.metaKey) return;
    event.preventDefault();
    const nextButton = buttons.at(indexByKey[event.key]);
    for (const button of buttons) button.tabIndex = button === nextButton ? 0 : -1;
    nextButton.focus();
    onMove?.(nextButton);
  });
}

function patchNode(oldNode, newNode) {
  if (oldNode instanceof Text) {
    oldNode.data = newNode.data;
    return;
  }
  for (const name of oldNode.getAttributeNames()) {
    if (!newNode.hasAttribute(name)) oldNode.removeAttribute(name);
  }
  for (const { name, value } of newNode.attributes) oldNode.setAttribute(name, value);
  patchChildren(oldNode, ...newNode.childNodes);
}

function initializeElement(element, attributes, children) {
  for (const [name, value] of Object.entries(attributes ?? {})) {
    if (typeof value === "function") element.addEventListener(name.slice(2), value);
    else if (value !== false && value != null)
      element.setAttribute(name, value === true ? "" : value);
  }
  setChildren(element, children);
  return element;
}

function flattenChildren(children) {
  return children
    .flat(Infinity)
    .filter((child) => child !== false && child != null && child !== "");
}
