/** The result of `evaluate` as text. Runs in the page's own world. @param {unknown} result */
async function show(result) {
  const value = await (typeof result === "function" ? result() : result);
  /** @param {string} _key @param {unknown} part */
  const plain = (_key, part) => {
    if (part instanceof Element) return part.outerHTML.slice(0, 500);
    if (part instanceof Error || typeof part === "bigint") return String(part);
    const isList = part instanceof NodeList || part instanceof HTMLCollection || part instanceof Set;
    return isList || part instanceof Map ? [...part] : part;
  };
  try {
    return (JSON.stringify(value, plain) ?? String(value)).slice(0, 100_000);
  } catch {
    // It refers to itself.
    return String(value);
  }
}
