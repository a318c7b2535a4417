import { element, send } from "../list.js";

const field = (name) => element("input", { placeholder: name, ariaLabel: name });
const [title, author] = [field("Title"), field("Author")];
const form = element("form", {}, title, author, element("button", {}, "Add book"));
form.onsubmit = async (event) => {
  event.preventDefault();
  const book = { title: title.value, author: author.value };
  form.reset();
  if (!(await send("POST", "/api/books", book))) [title.value, author.value] = [book.title, book.author];
};
document.querySelector("header").prepend(form);
