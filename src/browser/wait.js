// Waiting: for the document, for queued work, and for a condition.

/** For what no mutation announces: values, styles, layout, the URL, and changes inside shadow roots. */
const RECHECK_MS = 40;
/** A picture that never arrives must not hold up every step. */
const LOAD_PATIENCE_MS = 2000;
/** A framework takes a few tasks to go from a response to a render, and from there to an effect's request. */
const DRAIN_TASKS = 4;

/** @type {number | undefined} */
let parsedAt;
document.addEventListener("DOMContentLoaded", () => (parsedAt ??= performance.now()));

function requireLoaded() {
  if (document.readyState === "complete") return;
  if (parsedAt === undefined || performance.now() - parsedAt < LOAD_PATIENCE_MS) {
    throw new Unmet(() => "the page is still loading");
  }
}

/** Unlike a timer, a message is not delayed. @returns {Promise<unknown>} */
function nextTask() {
  return new Promise((resolve) => {
    const { port1, port2 } = new MessageChannel();
    port1.onmessage = () => resolve(port1.close());
    port2.postMessage(null);
  });
}

async function drain() {
  for (let turn = 0; turn < DRAIN_TASKS; turn++) await nextTask();
}

/** @returns {Promise<number>} */
function nextFrame() {
  return new Promise(requestAnimationFrame);
}

/** Resolves in a task of its own, after the page has finished what it was doing. @param {number} milliseconds */
async function nextChange(milliseconds) {
  const stop = new AbortController();
  await new Promise((resolve) => {
    const observer = new MutationObserver(resolve);
    observer.observe(document, { subtree: true, childList: true, attributes: true, characterData: true });
    document.addEventListener("readystatechange", resolve, { signal: stop.signal });
    const timer = setTimeout(resolve, milliseconds);
    stop.signal.onabort = () => {
      observer.disconnect();
      clearTimeout(timer);
    };
  });
  stop.abort();
  await nextTask();
}

/** Tries at least once. @param {() => unknown} attempt @param {number} milliseconds */
async function retry(attempt, milliseconds) {
  const deadline = performance.now() + milliseconds;
  for (;;) {
    const began = performance.now();
    try {
      return { done: (await attempt()) ?? null };
    } catch (error) {
      if (!(error instanceof Unmet)) return { unmet: error instanceof Error ? error.message : String(error) };
      const now = performance.now();
      if (now >= deadline) return { unmet: error.explain() };
      // On a large page that keeps changing, leave the page half of the time.
      if (now - began > 10) await new Promise((resolve) => setTimeout(resolve, Math.min(now - began, deadline - now)));
      else await nextChange(Math.min(RECHECK_MS, deadline - now));
    }
  }
}
