export default (app, db) =>
  app.post("/api/books", (request, response) => {
    const { title = "", author = "" } = request.body;
    db.prepare("INSERT INTO books (title, author) VALUES (?, ?)").run(String(title).trim(), String(author).trim());
    response.status(201).end();
  });
