// The page as it is drawn: through open shadow roots and slots, with what is visible and its text.
// These files share one scope; page.rs joins them. A form's fields hide its properties of the same name, so they
// read attributes and `childNodes`, never `id`, `title` or `children`.

/** @param {string} text */
function squash(text) {
  return text
    .replace(/[\u200b\u00ad]/g, "")
    .replace(/\s+/g, " ")
    .trim();
}

/** @param {string} text */
function quote(text, limit = 80) {
  return JSON.stringify((text.length > limit ? `${text.slice(0, limit)}…` : text).toWellFormed());
}

/** @param {Node} node @returns {Iterable<Node>} */
function drawnChildren(node) {
  if (node instanceof HTMLSlotElement && node.assignedNodes().length > 0) return node.assignedNodes();
  if (node instanceof HTMLDetailsElement && !node.open) return node.querySelectorAll(":scope > summary");
  return (node instanceof Element && node.shadowRoot ? node.shadowRoot : node).childNodes;
}

/** The element, then each one that it is drawn inside. @param {Element | null} element */
function lineage(element) {
  const found = [];
  while (element) {
    found.push(element);
    const parent = element.assignedSlot ?? element.parentNode;
    element = parent instanceof ShadowRoot ? parent.host : parent instanceof Element ? parent : null;
  }
  return found;
}

/** Every element below `scope`, in order. @param {Element | Document | ShadowRoot} scope @param {Element[]} found */
function descendants(scope, found = []) {
  if (scope instanceof Element && scope.shadowRoot) descendants(scope.shadowRoot, found);
  for (const element of scope.querySelectorAll("*")) {
    found.push(element);
    if (element.shadowRoot) descendants(element.shadowRoot, found);
  }
  return found;
}

/** Transparent elements count: styled checkboxes and buttons that appear on hover are made that way.
 * @param {Element} element @returns {boolean} */
function isVisible(element) {
  if (element.checkVisibility({ visibilityProperty: true })) {
    const box = element.getBoundingClientRect();
    if (box.width > 0 && box.height > 0) return true;
    if (getComputedStyle(element).overflow !== "visible") return false;
  } else if (getComputedStyle(element).display !== "contents") {
    return false;
  }
  // It has no box of its own, but its content may.
  return [...drawnChildren(element)].some((child) => {
    if (child instanceof Element) return isVisible(child);
    const range = document.createRange();
    range.selectNodeContents(child);
    return range.getBoundingClientRect().width > 0 && getComputedStyle(element).visibility === "visible";
  });
}

/** Whether nothing inside the element is drawn. @param {Element} element @param {CSSStyleDeclaration} style */
function hidesContent(element, style) {
  if (style.display === "none" || style.contentVisibility === "hidden") return true;
  if (element.matches("script, style, noscript, title, desc")) return true;
  // A collapsed panel. The overflow of the root and the body belongs to the viewport.
  if (style.overflow === "visible" || style.display === "contents" || element.matches("html, body")) return false;
  const box = element.getBoundingClientRect();
  return box.width === 0 || box.height === 0;
}

/** @param {CSSStyleDeclaration} style */
function breaksLine(style) {
  return style.display !== "inline" && style.display !== "contents";
}

/** What was typed into a field is not text: a check must not pass on its own input.
 * @param {Element} element @param {(text: string, style: CSSStyleDeclaration) => string} [restyle] @returns {string} */
function rawText(element, restyle) {
  const style = getComputedStyle(element);
  if (hidesContent(element, style)) return "";
  let text = "";
  if (element.matches("br, textarea, iframe, canvas, video, audio")) {
    text = " ";
  } else if (element instanceof HTMLSelectElement && !element.multiple && element.size <= 1) {
    if (style.visibility === "visible") text = element.selectedOptions[0]?.label ?? "";
  } else if (element instanceof HTMLInputElement) {
    if (style.visibility === "visible" && isButtonInput(element)) text = element.value;
  } else {
    for (const child of drawnChildren(element)) {
      if (child instanceof Element) text += rawText(child, restyle);
      else if (child instanceof Text && style.visibility === "visible")
        text += restyle?.(child.data, style) ?? child.data;
    }
  }
  return breaksLine(style) ? ` ${text} ` : text;
}

/** @param {Element} element */
function visibleText(element) {
  return squash(rawText(element));
}

/** The text as a screenshot shows it, after `text-transform`. @param {Element} element */
function paintedText(element) {
  return squash(
    rawText(element, (text, { textTransform }) => {
      if (textTransform === "uppercase") return text.toUpperCase();
      if (textTransform === "lowercase") return text.toLowerCase();
      return textTransform === "capitalize" ? text.replace(/(?<!\S)\p{L}/gu, (first) => first.toUpperCase()) : text;
    }),
  );
}

/** @param {HTMLInputElement} input */
function isButtonInput(input) {
  return ["button", "submit", "reset"].includes(input.type);
}

function focusedElement() {
  let element = document.activeElement;
  while (element?.shadowRoot?.activeElement) element = element.shadowRoot.activeElement;
  return element;
}
