/** Functions that add to a book's row, and tests that a book must pass to be shown. */
export const decorators = [];
export const filters = [];
let books = [];

export const element = (tag, properties, ...children) => {
  const node = Object.assign(document.createElement(tag), properties);
  node.append(...children);
  return node;
};

export function render() {
  const rows = books.filter((book) => filters.every((filter) => filter(book))).map((book) => {
    const row = element("li", {}, element("span", {}, element("b", {}, book.title), " ", element("i", {}, book.author)));
    decorators.forEach((decorate) => decorate(row, book));
    return row;
  });
  document.querySelector("ul").replaceChildren(...rows);
}

export async function refresh() {
  books = await (await fetch("/api/books")).json();
  render();
}

/** Sends a change, and shows the new list or the server's objection. */
export async function send(method, path, body) {
  const response = await fetch(path, { method, headers: { "content-type": "application/json" }, body: JSON.stringify(body) });
  document.querySelector("[role=alert]").textContent = response.ok ? "" : (await response.json()).error;
  await refresh();
  return response.ok;
}
