import { element, filters, render } from "../list.js";

const search = element("input", { type: "search", placeholder: "Search", ariaLabel: "Search", oninput: render });
filters.push((book) => `${book.title} ${book.author}`.toLowerCase().includes(search.value.trim().toLowerCase()));
document.querySelector("header").append(search);
