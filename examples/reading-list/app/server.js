import { readdirSync } from "node:fs";
import { DatabaseSync } from "node:sqlite";
import express from "express";

const db = new DatabaseSync("books.db");
db.exec(`CREATE TABLE IF NOT EXISTS books (
  id INTEGER PRIMARY KEY AUTOINCREMENT, title TEXT NOT NULL, author TEXT NOT NULL, read INTEGER NOT NULL DEFAULT 0)`);

const app = express();
app.use(express.json(), express.static("public"));
app.get("/api/books", (_, response) => response.json(db.prepare("SELECT * FROM books ORDER BY id DESC").all()));

// Each feature adds files of its own, and changes none.
const scripts = (folder) => readdirSync(folder).filter((name) => name.endsWith(".js"));
app.get("/features.js", (_, response) =>
  response.type("js").send(scripts("public/features").map((name) => `import "./features/${name}";`).join("\n")),
);
for (const name of scripts("routes")) (await import(`./routes/${name}`)).default(app, db);

app.listen(3000, () => console.log("Reading list: http://localhost:3000"));
