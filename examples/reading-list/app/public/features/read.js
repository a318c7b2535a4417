import { decorators, element, send } from "../list.js";

decorators.push((row, book) => {
  const toggle = element("button", {}, book.read ? "Mark unread" : "Mark read");
  toggle.onclick = () => send("PATCH", `/api/books/${book.id}`, { read: !book.read });
  row.querySelector("b").style.textDecoration = book.read ? "line-through" : "";
  row.append(toggle);
});
