import { decorators, element, send } from "../list.js";

decorators.push((row, book) => {
  const remove = element("button", {}, "Remove");
  remove.onclick = () => confirm(`Remove “${book.title}”?`) && send("DELETE", `/api/books/${book.id}`);
  row.append(remove);
});
