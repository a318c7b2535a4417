// Follows a selector that selector.rs has parsed, and says what was there when it finds nothing.

/**
 * @typedef {{text: string, whole: boolean}} Pattern
 * @typedef {{by: "role", role: string, pattern: Pattern | null}
 *   | {by: "text" | "label" | "placeholder" | "has", pattern: Pattern}
 *   | {by: "css", css: string} | {by: "nth", index: number}} Part
 * @typedef {Part[]} Selector
 * @typedef {{closest?: boolean, accept?: (element: Element) => boolean}} Search
 *   `closest` lets a whole match of bare text beat partial ones; `accept` replaces the test of visibility.
 */

/** The page is not yet as a step needs it. Explaining is slow, so it is put off until the step gives up. */
class Unmet {
  /** @param {() => string} explain */
  constructor(explain) {
    this.explain = explain;
  }
}

/** @param {string} text @param {Pattern} pattern */
function fits(text, pattern) {
  const [have, want] = [text.toLowerCase(), squash(pattern.text).toLowerCase()];
  return pattern.whole ? have === want : have.includes(want);
}

/** The text that a part's pattern is held against. @param {Element} element @param {Part} part */
function wordsFor(element, part) {
  if (part.by === "role") return nameOf(element, part.role);
  if (part.by === "label") return givenName(element);
  return part.by === "placeholder" ? squash(element.getAttribute("placeholder") ?? "") : visibleText(element);
}

/** The innermost elements that hold the text. @param {Element} element @param {Pattern} pattern @returns {Element[]} */
function holders(element, pattern) {
  const text = visibleText(element);
  if (!fits(text, { ...pattern, whole: false })) return [];
  const children = [...drawnChildren(element)];
  const inner = children.flatMap((child) => (child instanceof Element ? holders(child, pattern) : []));
  if (inner.length > 0) return inner;
  // `<li>Milk <button>Delete</button></li>` holds "Milk" whole.
  const own = squash(children.map((child) => (child instanceof Text ? child.data : "")).join(""));
  return fits(text, pattern) || fits(own, pattern) ? [element] : [];
}

/** @param {Element | Document} scope @param {Exclude<Part, {by: "nth"}>} part @returns {Element[]} */
function search(scope, part) {
  const top = scope instanceof Element ? scope : document.documentElement;
  if (part.by === "text") return top ? holders(top, part.pattern) : [];
  if (part.by === "has") return holders(top, part.pattern).length > 0 ? [top] : [];
  if (part.by === "css") {
    const roots = [top, ...descendants(scope)].flatMap((element) => element?.shadowRoot ?? []);
    return [scope, ...roots].flatMap((root) => [...root.querySelectorAll(part.css)]);
  }
  const candidates = descendants(scope).filter((element) => part.by !== "role" || roleOf(element) === part.role);
  return candidates.filter((element) => !part.pattern || fits(wordsFor(element, part), part.pattern));
}

/** @param {Selector} selector @param {Search} options @returns {Element[]} */
function findAll(selector, { closest = false, accept = isVisible } = {}) {
  /** @type {Element[] | undefined} */
  let found;
  for (const part of selector) {
    if (part.by === "nth") {
      const picked = found?.filter(accept).at(part.index);
      found = picked ? [picked] : [];
    } else {
      found = [...new Set((found ?? [document]).flatMap((scope) => search(scope, part)))];
    }
  }
  const accepted = found?.filter(accept) ?? [];
  const last = selector[selector.length - 1];
  if (!closest || accepted.length < 2 || !("pattern" in last) || !last.pattern) return accepted;
  const whole = { text: last.pattern.text, whole: true };
  const exact = accepted.filter((element) => fits(wordsFor(element, last), whole));
  return exact.length > 0 ? exact : accepted;
}

/** At least one element. @param {Selector} selector @param {Search} [options] */
function findSome(selector, options) {
  const found = findAll(selector, options);
  if (found.length === 0) throw new Unmet(() => explainAbsence(selector));
  return found;
}

/** Exactly one element. @param {Selector} selector @param {Search} [options] */
function findOne(selector, options) {
  const found = findSome(selector, { closest: true, ...options });
  if (found.length === 1) return found[0];
  throw new Unmet(() => `${found.length} elements match: ${list(found)}; narrow it with \`>> nth=0\` or a scope`);
}

/** @param {Element[]} elements */
function list(elements) {
  const more = elements.length > 5 ? `, and ${elements.length - 5} more` : "";
  return elements.slice(0, 5).map(describe).join(", ") + more;
}

/** @param {Selector} selector */
function explainAbsence(selector) {
  const any = { accept: () => true };
  const hidden = findAll(selector, any);
  if (hidden.length > 0) return `it is in the page but not visible: ${list(hidden)}`;
  const at = Math.max(
    0,
    selector.findIndex((_, index) => findAll(selector.slice(0, index + 1), any).length === 0),
  );
  const part = selector[at];
  const scopes = at > 0 ? findAll(selector.slice(0, at)) : [document.documentElement];
  const lead = selector.length > 1 ? `nothing matches part ${at + 1} of the selector` : "nothing matches";
  if (part.by === "nth" || part.by === "has") return `${lead}; before it there are ${scopes.length}: ${list(scopes)}`;
  const near = nearest(
    scopes.flatMap((scope) => descendants(scope)),
    part,
  );
  return near.length > 0 ? `${lead}; nearest: ${list(near)}` : lead;
}

/** @param {Element[]} elements @param {Exclude<Part, {by: "nth"}>} part */
function nearest(elements, part) {
  const wanted = part.by === "css" ? part.css : (part.pattern?.text ?? "");
  const scored = elements
    .slice(0, 5000)
    .filter(isVisible)
    .map((element) => {
      const role = roleOf(element);
      const hasOwnText = [...element.childNodes].some((child) => child instanceof Text && child.data.trim());
      const words = [nameOf(element, role), hasOwnText ? visibleText(element) : ""];
      if (part.by === "css")
        words.push(`#${element.getAttribute("id") ?? ""}`, ...[...element.classList].map((c) => `.${c}`));
      const isField = part.by !== "css" && part.by !== "text" && element.matches("input, textarea, select");
      const isSameKind = part.by === "role" ? role === part.role : isField;
      return { element, score: Math.max(...words.map((each) => likeness(each, wanted))) + (isSameKind ? 0.4 : 0) };
    });
  const best = scored.filter(({ score }) => score >= 0.35).sort((a, b) => b.score - a.score);
  return best.slice(0, 5).map(({ element }) => element);
}

/** From 0 to 1: the share of letter pairs that two texts have in common. @param {string} a @param {string} b */
function likeness(a, b) {
  const [left, right] = [a, b].map((text) => {
    const padded = ` ${text.slice(0, 200).toLowerCase()} `;
    return new Set(Array.from({ length: padded.length - 1 }, (_, at) => padded.slice(at, at + 2)));
  });
  return a && b ? (2 * [...left].filter((pair) => right.has(pair)).length) / (left.size + right.size) : 0;
}
