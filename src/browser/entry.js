// The operations that Rust calls. Only our isolated world can see them, and the page cannot change what they use.

/** These need no loaded document. @type {Record<string, (input: any) => unknown>} */
const IMMEDIATE = {
  outline,
  missed,
  drain,
  unreadable,
  forget() {
    sessionStorage.clear();
    localStorage.clear();
    window.name = "";
  },
};

/** @type {Record<string, (input: any) => unknown>} */
const AFTER_LOAD = {
  load() {},
  frame: () => nextFrame().then(nextFrame),
  aim,
  prepareFill,
  prepareUpload,
  select: selectOptions,
  focus: ({ target }) => takeFocus(usableControl(target)),
  reveal: ({ target }) => findOne(target).scrollIntoView({ block: "center", inline: "nearest", behavior: "instant" }),
  text: expectText,
  noText: expectNoText,
  element: expectElement,
  value: expectValue,
  count: expectCount,
  url: expectUrl,
  style: expectStyle,
};

/** @param {string} operation @param {unknown} input @param {number} milliseconds how long to keep trying */
function harness(operation, input, milliseconds) {
  return retry(() => {
    if (operation in IMMEDIATE) return IMMEDIATE[operation](input);
    requireLoaded();
    return AFTER_LOAD[operation](input);
  }, milliseconds);
}

Object.assign(globalThis, { harness, uploads });
