export default (app, db) =>
  app.delete("/api/books/:id", (request, response) => {
    db.prepare("DELETE FROM books WHERE id = ?").run(request.params.id);
    response.status(204).end();
  });
