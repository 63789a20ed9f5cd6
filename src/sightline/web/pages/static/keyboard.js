// Keyboard navigation within the component.

/** Binds the arrow keys to move between `input` and `resultList`, and Escape to focus `input`. */
export function enableKeyboardNavigation(container, input, resultList) {
  container.addEventListener("keydown", (event) => {
    const hasModifier = event.altKey || event.ctrlKey || event.metaKey || event.shiftKey;
    if (hasModifier || event.defaultPrevented || isComposing(event)) return;
    const isInInput = event.target === input;
    if (event.key === "ArrowDown") resultList.moveFocus(1);
    else if (event.key === "ArrowUp" && !isInInput) resultList.moveFocus(-1) || input.focus();
    else if (event.key === "Escape" && !isInInput) input.focus();
    else return;
    event.preventDefault();
  });
}

/** Returns whether `event` is the "/" key outside an editable element. */
export function isShortcut(event) {
  const [target] = event.composedPath();
  const isEditable =
    target.isContentEditable || target.matches?.("input:not([type=checkbox]), textarea");
  return (
    event.key === "/" && !(isEditable || event.ctrlKey || event.metaKey || event.defaultPrevented)
  );
}

/** Safari fires compositionend before the confirming Enter, which then has only keyCode 229. */
export function isComposing(event) {
  return event.isComposing || event.keyCode === 229;
}
