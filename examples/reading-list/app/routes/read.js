export default (app, db) =>
  app.patch("/api/books/:id", (request, response) => {
    db.prepare("UPDATE books SET read = ? WHERE id = ?").run(request.body.read ? 1 : 0, request.params.id);
    response.status(204).end();
  });
