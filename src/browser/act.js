// Readies an element for input: visible, enabled, still and uncovered. The events themselves come from input.rs.

/** Where to try an element's box, as fractions of its sides: a badge or an icon may cover the middle. */
const AIM_POINTS = [
  [0.5, 0.5],
  [0.15, 0.5],
  [0.85, 0.5],
  [0.5, 0.15],
  [0.5, 0.85],
];
/** Their pickers are outside the page, so their value is set directly. */
const PICKED_TYPES = ["color", "date", "datetime-local", "month", "range", "time", "week"];

/** The element that the next click is meant for, and what it met instead.
 * @type {{element: Element, landed: boolean, missed: string | null} | undefined} */
let aimed;

// The page can change between aiming and pressing. These listeners come before the page's own, and swallow a click
// that would land elsewhere, so that it can be tried again.
for (const type of [
  "pointerdown",
  "mousedown",
  "pointerup",
  "mouseup",
  "click",
  "auxclick",
  "dblclick",
  "contextmenu",
]) {
  addEventListener(type, guardClick, { capture: true });
}

/** @param {Event} event */
function guardClick(event) {
  if (!aimed || !event.isTrusted || aimed.landed) return;
  const [hit] = event.composedPath();
  if (!aimed.missed && hit instanceof Element) {
    aimed.landed = receives(aimed.element, hit);
    if (aimed.landed) return;
    aimed.missed = describe(hit);
  }
  event.preventDefault();
  event.stopImmediatePropagation();
}

function missed() {
  const other = aimed?.missed;
  aimed = undefined;
  return other;
}

/** Whether a click on `hit` reaches `element`. @param {Element} element @param {Element} hit */
function receives(element, hit) {
  const path = lineage(hit);
  const control = element.closest("button, a[href], [role=button]");
  return [element, control, ...labelsOf(element)].some((each) => each && path.includes(each));
}

/** @param {number} x @param {number} y */
function elementAt(x, y) {
  let hit = document.elementFromPoint(x, y);
  while (hit?.shadowRoot) {
    const inner = hit.shadowRoot.elementFromPoint(x, y);
    if (!inner || inner === hit) break;
    hit = inner;
  }
  return hit;
}

/** A point where the element takes input, or else what covers it. @param {Element} element */
function probe(element) {
  /** @type {Element | null} */
  let cover = null;
  const hasBox = element.getClientRects().length > 0;
  const range = document.createRange();
  range.selectNodeContents(element);
  // A styled checkbox is often a clipped input with a visible label.
  for (const box of [hasBox ? element : range, ...labelsOf(element)].flatMap((each) => [...each.getClientRects()])) {
    const [left, top] = [Math.max(box.left, 0), Math.max(box.top, 0)];
    const [width, height] = [Math.min(box.right, innerWidth) - left, Math.min(box.bottom, innerHeight) - top];
    if (width <= 0 || height <= 0) continue;
    for (const [across, down] of AIM_POINTS) {
      const [x, y] = [left + width * across, top + height * down];
      const hit = elementAt(x, y);
      if (hit && receives(element, hit)) return { point: { x, y }, cover: null };
      cover ??= hit;
    }
  }
  return { point: null, cover };
}

/** Scrolls only if it must. @param {Element} element */
function reach(element) {
  let { point, cover } = probe(element);
  for (const block of /** @type {const} */ (["center", "end", "start"])) {
    if (point) break;
    element.scrollIntoView({ block, inline: "nearest", behavior: "instant" });
    ({ point, cover } = probe(element));
  }
  if (point) return point;
  throw new Unmet(() => {
    if (!cover) return `${describe(element)} is outside the viewport`;
    if (getComputedStyle(element).pointerEvents === "none") return `${describe(element)} has pointer-events: none`;
    const modal = cover.matches("html") ? document.querySelector(":modal") : null;
    return `${describe(element)} is covered by ${describe(modal ?? cover)}`;
  });
}

/** Watching for movement costs frames, so it is done only where an animation or an inline position hints at it.
 * @param {Element} element */
async function requireStill(element) {
  const moves = /transform|translate|scale|rotate|left|right|top|bottom|inset|margin|width|height/i;
  const animates = (/** @type {Animation} */ { playState, effect }) =>
    playState === "running" &&
    effect instanceof KeyframeEffect &&
    effect.getKeyframes().some((frame) => Object.keys(frame).some((key) => !key.endsWith("Color") && moves.test(key)));
  const isPlaced = /(^|[;\s])(transform|translate|left|top):/;
  const mayMove = (/** @type {Element} */ each) =>
    isPlaced.test(each.getAttribute("style") ?? "") || each.getAnimations().some(animates);
  if (!lineage(element).some(mayMove)) return;
  const place = () => JSON.stringify(element.getBoundingClientRect());
  const before = place();
  // An animation that has just begun stands still for its first frame.
  for (let frame = 0; frame < 3; frame++) {
    await nextFrame();
    if (place() !== before) throw new Unmet(() => `${describe(element)} keeps moving`);
  }
}

/** @param {Element} element */
function requireEnabled(element) {
  if (isDisabled(controlOf(element))) throw new Unmet(() => `${describe(element)} is disabled`);
}

/** @param {{target: Selector, purpose: "click" | "hover"}} input */
async function aim({ target, purpose }) {
  const element = findOne(target);
  if (purpose === "click") requireEnabled(element);
  await requireStill(element);
  const point = reach(element);
  aimed = purpose === "click" ? { element, landed: false, missed: null } : undefined;
  return point;
}

/** The one control that a user could now reach. @param {Selector} target */
function usableControl(target) {
  const element = controlOf(findOne(target));
  requireEnabled(element);
  reach(element);
  return element;
}

/** @param {Element} element */
function takeFocus(element) {
  if (element instanceof HTMLElement || element instanceof SVGElement) element.focus();
  const focused = focusedElement();
  // Inside an editor, the focus goes to the editor.
  const isInEditor = focused && isEditor(focused) && focused.contains(element);
  if (!isInEditor && !lineage(focused).includes(element)) {
    throw new Unmet(() => `${describe(element)} does not take the focus`);
  }
}

/** @param {Element} element */
function announceChange(element) {
  element.dispatchEvent(new Event("input", { bubbles: true, composed: true }));
  element.dispatchEvent(new Event("change", { bubbles: true }));
}

/** Selects the content, for typing to replace. @param {{target: Selector, value: string}} input */
function prepareFill({ target, value }) {
  const field = usableControl(target);
  if (field instanceof HTMLElement && field.isContentEditable) {
    takeFocus(field);
    getSelection()?.selectAllChildren(field);
    return "type";
  }
  const isField = field instanceof HTMLInputElement || field instanceof HTMLTextAreaElement;
  if (!isField || ["button", "checkbox", "radio"].includes(INPUT_ROLES.get(field.type) ?? "")) {
    throw new Unmet(() => `${describe(field)} is not a text field; see \`click\`, \`select\` and \`upload\``);
  }
  if (field.readOnly) throw new Unmet(() => `${describe(field)} is read-only`);
  const refusal = new Error(`${quote(value)} is no valid value for an input of type ${field.type}`);
  if (field.type === "number" && Number.isNaN(Number(value))) throw refusal;
  takeFocus(field);
  if (!PICKED_TYPES.includes(field.type)) {
    field.select();
    return "type";
  }
  field.value = value;
  if (field.value.toLowerCase() !== value.toLowerCase()) throw refusal;
  announceChange(field);
  return "set";
}

/** @param {{target: Selector, values: string[]}} input */
function selectOptions({ target, values }) {
  const select = usableControl(target);
  if (!(select instanceof HTMLSelectElement)) {
    throw new Unmet(() => `${describe(select)} is not a <select>; click it, then click the option`);
  }
  if (values.length > 1 && !select.multiple) throw new Error(`${describe(select)} takes one option`);
  const options = [...select.options];
  const chosen = values.map((value) => {
    const option =
      options.find(({ label }) => squash(label) === squash(value)) ?? options.find((o) => o.value === value);
    if (option?.matches(":disabled")) throw new Unmet(() => `the option ${quote(value)} is disabled`);
    if (option) return option;
    throw new Unmet(
      () => `no option ${quote(value)}; there are: ${options.map(({ label }) => quote(label)).join(", ")}`,
    );
  });
  select.focus();
  select.selectedIndex = -1;
  for (const option of chosen) option.selected = true;
  announceChange(select);
}

/** The inputs that input.rs puts files into: the page's, and one of ours to try them on first.
 * @type {{input?: Element, probe?: HTMLInputElement}} */
const uploads = {};

/** A file input may be hidden, as most are. @param {{target: Selector, count: number}} input */
function prepareUpload({ target, count }) {
  const isFileInput = (/** @type {Element} */ element) => element.matches("input[type=file]");
  const input = controlOf(findOne(target, { accept: (element) => isFileInput(element) || isVisible(element) }));
  requireEnabled(input);
  uploads.input = input;
  uploads.probe = Object.assign(document.createElement("input"), { type: "file", multiple: true });
  if (!isFileInput(input)) return "chooser";
  if (count > 1 && !input.hasAttribute("multiple")) throw new Error(`${describe(input)} takes one file`);
  return "input";
}

/** The position of the first file that cannot be read. */
async function unreadable() {
  for (const [index, file] of [...(uploads.probe?.files ?? [])].entries()) {
    try {
      await (file.size > 0 ? file.slice(0, 1) : file).arrayBuffer();
    } catch {
      return index;
    }
  }
}
