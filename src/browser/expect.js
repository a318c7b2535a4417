// Assertions. Each returns if it holds now, and otherwise throws what was there instead.

/** The elements whose text counts. @param {Selector | null} target */
function textScopes(target) {
  return target ? findSome(target) : document.documentElement ? [document.documentElement] : [];
}

/** A model reads text from the source or from a screenshot, so either case counts.
 * @param {Element} element @param {string} wanted */
function showsText(element, wanted) {
  const text = visibleText(element);
  if (text.includes(wanted)) return true;
  return text.toLowerCase().includes(wanted.toLowerCase()) && paintedText(element).includes(wanted);
}

/** The stretch of `text` that is most like `wanted`. @param {string} text @param {string} wanted */
function excerpt(text, wanted) {
  if (text.length <= 200) return quote(text, 200);
  let at = text.toLowerCase().indexOf(wanted.toLowerCase());
  if (at < 0) {
    const starts = [...text.slice(0, 50_000).matchAll(/(?<!\S)\S/g)].map(({ index }) => index);
    const scores = starts.map((start) => likeness(text.slice(start, start + wanted.length), wanted));
    at = starts[scores.indexOf(Math.max(...scores))];
  }
  const start = Math.max(0, at - 60);
  return quote((start > 0 ? "…" : "") + text.slice(start, start + 201), 200);
}

/** @param {{text: string, target: Selector | null}} input */
function expectText({ text, target }) {
  const [wanted, scopes] = [squash(text), textScopes(target)];
  if (scopes.some((scope) => showsText(scope, wanted))) return;
  throw new Unmet(() => {
    const inside = scopes.flatMap((scope) => [scope, ...descendants(scope)]);
    const field = inside.find((element) => element.matches("input, textarea") && valueOf(element)?.includes(wanted));
    const hint = field ? `; it is the value of ${describe(field)}, which \`expect_value\` checks` : "";
    return `the visible text is ${excerpt(scopes.map(visibleText).join(" "), wanted)}${hint}`;
  });
}

/** @param {{text: string, target: Selector | null}} input */
function expectNoText({ text, target }) {
  const wanted = squash(text);
  const showing = textScopes(target).find((scope) => showsText(scope, wanted));
  if (showing) throw new Unmet(() => `the text is visible: ${excerpt(visibleText(showing), wanted)}`);
}

/** @param {{target: Selector, state: string}} input */
function expectElement({ target, state }) {
  if (state === "visible") return void findSome(target);
  if (state === "hidden") {
    const found = findAll(target);
    if (found.length > 0) throw new Unmet(() => `still visible: ${list(found)}`);
    return;
  }
  const element = controlOf(findOne(target));
  let actual = isDisabled(element) ? "disabled" : "enabled";
  if (state.endsWith("checked")) {
    const checked = isChecked(element);
    actual = checked === undefined ? "not something that can be checked" : checked ? "checked" : "unchecked";
  } else if (state === "focused") {
    const focused = focusedElement();
    if (focused === element || (element.shadowRoot && lineage(focused).includes(element))) return;
    actual = `not focused; ${focused && focused !== document.body ? describe(focused) : "nothing"} is`;
  }
  if (actual !== state) throw new Unmet(() => `${describe(element)} is ${actual}`);
}

/** @param {{target: Selector, value: string}} input */
function expectValue({ target, value }) {
  const element = controlOf(findOne(target));
  const actual = valueOf(element);
  const labels = element instanceof HTMLSelectElement ? [...element.selectedOptions].map(({ label }) => label) : [];
  if (actual === value || labels.includes(value)) return;
  throw new Unmet(() => {
    if (actual === undefined) return `${describe(element)} has no value; use \`expect_text\``;
    return `the value of ${describe(element)} is ${quote(actual, 200)}`;
  });
}

/** @param {{target: Selector, count: number}} input */
function expectCount({ target, count }) {
  const found = findAll(target);
  if (found.length === count) return;
  throw new Unmet(() => (found.length > 0 ? `the count is ${found.length}: ${list(found)}` : explainAbsence(target)));
}

/** @param {{url: string}} input */
function expectUrl({ url }) {
  const [wanted, actual] = [new URL(url, location.origin), new URL(location.href)];
  const readable = (/** @type {string} */ text) => {
    try {
      return decodeURIComponent(text);
    } catch {
      return text;
    }
  };
  const holds = /** @type {const} */ (["origin", "pathname", "search", "hash"]).every((key) => {
    const pieces = readable(wanted[key])
      .split("*")
      .map((piece) => piece.replace(/[\\^$.+?()[\]{}|]/g, "\\$&"));
    return wanted[key] === "" || new RegExp(`^${pieces.join("[^/]+")}$`).test(readable(actual[key]));
  });
  if (!holds) throw new Unmet(() => `the URL is ${location.href}`);
}

/** A colour's pixel, so that `red`, `#f00` and `rgb(255, 0, 0)` compare equal. @param {string} color */
function pixelOf(color) {
  const canvas = new OffscreenCanvas(1, 1).getContext("2d", { willReadFrequently: true });
  if (!canvas) return color;
  // A canvas ignores what it cannot paint, such as `inherit`, which must not pass for black.
  const unset = (canvas.fillStyle = "#010203");
  canvas.fillStyle = color;
  if (canvas.fillStyle === unset || color.toLowerCase() === "currentcolor") return color;
  canvas.fillRect(0, 0, 1, 1);
  return canvas.getImageData(0, 0, 1, 1).data.join();
}

/** @param {{target: Selector, property: string, value: string}} input */
function expectStyle({ target, property, value }) {
  const name = property.startsWith("--") ? property : property.replace(/[A-Z]/g, (upper) => `-${upper.toLowerCase()}`);
  if (!CSS.supports(name, "inherit")) throw new Error(`${quote(property)} is no CSS property`);
  // A style such as `display: none` is itself what hides the element.
  const element = findOne(target, findAll(target).length > 0 ? {} : { accept: () => true });
  const actual = getComputedStyle(element).getPropertyValue(name);
  const plain = (/** @type {string} */ text) => squash(text).replace(/, /g, ",").replace(/["']/g, "").toLowerCase();
  if (plain(actual) === plain(value)) return;
  if (name === "font-weight" && actual === { normal: "400", bold: "700" }[value]) return;
  if (CSS.supports("color", actual) && CSS.supports("color", value) && pixelOf(actual) === pixelOf(value)) return;
  throw new Unmet(() => `${name} of ${describe(element)} is ${quote(actual, 200)}`);
}
