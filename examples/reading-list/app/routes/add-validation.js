// Sorted before add.js, so it sees the request first.
export default (app) =>
  app.post("/api/books", (request, response, next) => {
    if (String(request.body.title ?? "").trim()) return next();
    response.status(400).json({ error: "A book needs a title." });
  });
