// simple-odata-server's OData 4, with 130 parts. It gives no next links, and `Capped` stops at 40 whatever is asked.
const http = require("http");
const Datastore = require("@seald-io/nedb");
const ODataServer = require("simple-odata-server");
const adapter = require("simple-odata-server-nedb");

const parts = new Datastore();
const set = { entityType: "Shop.Part" };

function handler(url) {
  const site = ODataServer(url)
    .model({
      namespace: "Shop",
      entityTypes: { Part: { id: { type: "Edm.Int32", key: true }, name: { type: "Edm.String" } } },
      entitySets: { Parts: set, Capped: set },
    })
    .adapter(adapter((name, found) => found(null, parts)));
  site.beforeQuery((name, query, request, done) => {
    if (name === "Capped") query.$limit = Math.min(query.$limit || 40, 40);
    done();
  });
  return site.handle.bind(site);
}

parts.insert(Array.from({ length: 130 }, (_, index) => ({ id: index + 1, name: `O'Part ${index + 1}` })), () => {
  const listener = http.createServer().listen(0, "127.0.0.1", () => {
    const url = `http://127.0.0.1:${listener.address().port}`;
    listener.on("request", handler(url));
    console.log(`Running on ${url}`);
  });
});
