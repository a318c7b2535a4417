// Roles, names and states, as assistive technology reads them: the common cases of the ARIA mappings.

/** @param {string} table pairs such as `tag:role` */
function pairs(table) {
  return new Map(table.split(/\s+/).map((pair) => /** @type {[string, string]} */ (pair.split(":"))));
}

const TAG_ROLES = pairs(`article:article aside:complementary button:button dialog:dialog details:group fieldset:group
  figure:figure form:form h1:heading h2:heading h3:heading h4:heading h5:heading h6:heading hr:separator iframe:iframe
  li:listitem main:main menu:list meter:meter nav:navigation ol:list option:option output:status progress:progressbar
  search:search summary:button table:table td:cell textarea:textbox tr:row ul:list canvas:canvas video:video`);

const INPUT_ROLES = pairs(`button:button submit:button reset:button image:button file:button checkbox:checkbox
  radio:radio range:slider number:spinbutton search:searchbox`);

const NAMED_BY_CONTENT = new Set(
  `button cell checkbox columnheader gridcell heading link menuitem menuitemcheckbox menuitemradio option radio row
  rowheader switch tab tooltip treeitem`.split(/\s+/),
);

/** Empty for an element with no role. @param {Element} element */
function roleOf(element) {
  const given = element.getAttribute("role")?.trim().split(" ")[0];
  if (given) return given === "none" || given === "presentation" ? "" : given;
  if (element instanceof HTMLInputElement) return INPUT_ROLES.get(element.type) ?? "textbox";
  if (element instanceof HTMLSelectElement) return element.multiple || element.size > 1 ? "listbox" : "combobox";
  if (isEditor(element)) return "textbox";
  switch (element.localName) {
    case "a":
      return element.hasAttribute("href") ? "link" : "";
    case "img":
      return element.getAttribute("alt") === "" ? "" : "img";
    case "th":
      return element.getAttribute("scope") === "row" ? "rowheader" : "columnheader";
    case "section":
      return givenName(element) ? "region" : "";
    case "header":
    case "footer":
      if (element.closest("article, aside, main, nav, section")) return "";
      return element.localName === "header" ? "banner" : "contentinfo";
    default:
      return TAG_ROLES.get(element.localName) ?? "";
  }
}

/** @param {Element} element */
function isEditor(element) {
  return element instanceof HTMLElement && element.hasAttribute("contenteditable") && element.isContentEditable;
}

/** The name that labels or ARIA attributes give. @param {Element} element */
function givenName(element) {
  const root = /** @type {Document | ShadowRoot} */ (element.getRootNode());
  const ids = element.getAttribute("aria-labelledby")?.split(/\s+/) ?? [];
  const referred = squash(ids.map((id) => root.getElementById(id)?.textContent ?? "").join(" "));
  const direct = referred || squash(element.getAttribute("aria-label") ?? "");
  return (
    direct ||
    squash(
      labelsOf(element)
        .map((label) => contentName(label, element))
        .join(" "),
    )
  );
}

/** @param {Element} element */
function labelsOf(element) {
  // `labels` walks the whole document, once for each element that is asked.
  if (!element.hasAttribute("id") && !element.closest("label")) return [];
  const { labels } = /** @type {HTMLInputElement} */ (element);
  return labels instanceof NodeList ? [...labels] : [];
}

/** @param {Element} element @param {Element} [except] the control inside its own label @returns {string} */
function contentName(element, except) {
  let name = "";
  for (const child of drawnChildren(element)) {
    if (child instanceof Text) name += child.data;
    if (!(child instanceof Element) || child === except || child.getAttribute("aria-hidden") === "true") continue;
    const style = getComputedStyle(child);
    if (child.matches("svg > title")) name += child.textContent;
    if (hidesContent(child, style) || style.visibility !== "visible") continue;
    const part = child.getAttribute("aria-label") ?? child.getAttribute("alt") ?? contentName(child, except);
    name += breaksLine(style) || child.localName === "br" ? ` ${part} ` : part;
  }
  return name;
}

/** @param {Element} element */
function nameOf(element, role = roleOf(element)) {
  const given = givenName(element);
  if (given) return given;
  if (element instanceof HTMLInputElement && isButtonInput(element)) {
    return squash(element.value) || { submit: "Submit", reset: "Reset" }[element.type] || "";
  }
  const caption = element.matches("fieldset, table, figure")
    ? element.querySelector(":scope > :is(legend, caption, figcaption)")
    : null;
  const content = NAMED_BY_CONTENT.has(role) ? element : caption;
  const fallback = ["alt", "title", "placeholder"].map((key) => element.getAttribute(key)).find(Boolean);
  return (content && squash(contentName(content))) || squash(fallback ?? "");
}

/** A label stands for its control. @param {Element} element */
function controlOf(element) {
  return element.matches("input, textarea, select, button") ? element : (element.closest("label")?.control ?? element);
}

/** @param {Element} element */
function isDisabled(element) {
  return lineage(element).some((each) => each.matches(':disabled:not(fieldset), [aria-disabled="true"]'));
}

/** Undefined for an element that cannot be checked. @param {Element} element */
function isChecked(element) {
  if (element instanceof HTMLInputElement && ["checkbox", "radio"].includes(element.type)) return element.checked;
  const state = ["checked", "pressed", "selected"].map((key) => element.getAttribute(`aria-${key}`)).find(Boolean);
  return state ? state === "true" : undefined;
}

/** Undefined for an element that holds no value. @param {Element} element */
function valueOf(element) {
  if (element.matches("input, textarea, select, output, progress, meter")) {
    return String(/** @type {HTMLInputElement} */ (element).value);
  }
  return isEditor(element) ? visibleText(element) : (element.getAttribute("aria-valuenow") ?? undefined);
}

/** A short description, which for most elements is also a selector. @param {Element} element */
function describe(element) {
  const role = roleOf(element);
  const name = role && nameOf(element, role);
  if (name) return `${role} ${quote(name)}`;
  const id = element.getAttribute("id");
  const mark = id
    ? `#${id}`
    : [...element.classList]
        .slice(0, 2)
        .map((each) => `.${each}`)
        .join("");
  const text = visibleText(element);
  return `${element.localName}${mark.slice(0, 60)}${text ? ` with text ${quote(text, 40)}` : ""}`;
}
