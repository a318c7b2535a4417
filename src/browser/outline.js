// A compact outline of the page for a model: roles, names, values and text, indented by nesting.

/** @typedef {string | {head: string, name: string, label: string, items: OutlineItem[]}} OutlineItem a run of text, or an element */

const LINE_BREAK = "\0";
const MAX_LINE = 300;
const MAX_OPTIONS = 12;

/** @param {Element} element @param {string} role */
function marksOf(element, role) {
  const marks = [];
  if (element instanceof HTMLSelectElement) {
    const labels = (/** @type {Iterable<HTMLOptionElement>} */ options) =>
      [...options].map(({ label }) => quote(label));
    const options = labels(element.options);
    const shown = options.slice(0, MAX_OPTIONS).join(", ") + (options.length > MAX_OPTIONS ? ", …" : "");
    marks.push(`value=${labels(element.selectedOptions).join(",")}`, `options=[${shown}]`);
  } else if (role !== "button" && isChecked(element) === undefined && valueOf(element)) {
    marks.push(`value=${quote(valueOf(element) ?? "", MAX_LINE)}`);
  }
  if (element.matches("input:is([type=file], [type=password], [type^=date], [type=time], [type=color])")) {
    marks.push(`type=${element.getAttribute("type")}`);
  }
  if (role === "link") marks.push(`href=${element.getAttribute("href")?.slice(0, 80)}`);
  if (isChecked(element)) marks.push("[checked]");
  if (element.matches(':disabled, [aria-disabled="true"]')) marks.push("[disabled]");
  if (element.matches('[aria-expanded="true"], details[open] > summary')) marks.push("[expanded]");
  if (element.matches('[aria-invalid="true"], :user-invalid')) marks.push("[invalid]");
  if (element instanceof HTMLImageElement && element.complete && element.naturalWidth === 0) marks.push("[broken]");
  if (element === focusedElement()) marks.push("[focused]");
  return marks;
}

/** @param {Element} element @returns {OutlineItem[]} */
function outlineItems(element) {
  const style = getComputedStyle(element);
  if (hidesContent(element, style)) return [];
  const isShown = style.visibility === "visible";
  const isLeaf = element.matches("select, textarea, iframe, canvas, video, audio") || isEditor(element);
  const items = (isLeaf ? [] : [...drawnChildren(element)]).flatMap((child) => {
    if (child instanceof Element) return outlineItems(child);
    return child instanceof Text && isShown ? [child.data] : [];
  });
  const role = isShown ? roleOf(element) : "";
  if (!role) return breaksLine(style) || element.localName === "br" ? [LINE_BREAK, ...items, LINE_BREAK] : items;
  // A row's name would repeat its cells.
  const name = role === "row" ? "" : nameOf(element, role);
  const id = element.getAttribute("id");
  const handle = name ? quote(name, MAX_LINE) : id && `#${id.slice(0, 60)}`;
  const head = [role, handle, ...marksOf(element, role)].filter(Boolean).join(" ");
  return [{ head, name, label: labelsOf(element).length > 0 ? name : "", items }];
}

/** @param {OutlineItem[]} items @param {string} parentName @returns {string[]} */
function outlineLines(items, parentName) {
  const lines = [];
  let run = "";
  // A label's text, before or after its field, is already in the field's name.
  let lastName = "";
  const endRun = () => {
    const text = squash(run);
    if (text && text !== lastName && !parentName.includes(text)) lines.push(quote(text, MAX_LINE));
    if (text) lastName = "";
    run = "";
  };
  for (const item of items) {
    if (typeof item === "string" && item !== LINE_BREAK) {
      run += item;
    } else if (typeof item === "string") {
      endRun();
    } else {
      endRun();
      lastName = item.label;
      if (lastName && lines.at(-1) === quote(lastName, MAX_LINE)) lines.pop();
      const inner = outlineLines(item.items, item.name);
      if (inner.length === 1) lines.push(`${item.head}: ${inner[0]}`);
      else lines.push(item.head, ...inner.map((line) => `  ${line}`));
    }
  }
  endRun();
  return lines;
}

/** @param {{limit: number}} input */
function outline({ limit }) {
  const body = document.documentElement ? outlineLines(outlineItems(document.documentElement), "") : [];
  const lines = document.title ? [`title ${quote(document.title)}`] : [];
  lines.push(...(body.length > 0 ? body : ["(nothing is visible)"]));
  const whole = lines.join("\n");
  if (whole.length <= limit) return whole;
  // Dialogs, toasts and the newest rows come last, so the cut is made in the middle.
  const start = whole
    .slice(0, (limit * 2) / 3)
    .split("\n")
    .slice(0, -1);
  const end = whole
    .slice(-limit / 3)
    .split("\n")
    .slice(1);
  return [...start, `(${lines.length - start.length - end.length} lines left out)`, ...end].join("\n");
}
