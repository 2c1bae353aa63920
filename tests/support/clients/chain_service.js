// One service of a chain. It calls the next, and leaves all context to OpenTelemetry.
// Usage: chain_service.js NAME PORT [NEXT_URL]   It adds a line to NAME.log for each request.
// The query says what goes wrong: `slow=NAME&ms=N`, and `down_until=UNIX_MS` for the last service.
const { NodeTracerProvider } = require("@opentelemetry/sdk-trace-node");
const { registerInstrumentations } = require("@opentelemetry/instrumentation");
const { HttpInstrumentation } = require("@opentelemetry/instrumentation-http");

new NodeTracerProvider().register();
registerInstrumentations({ instrumentations: [new HttpInstrumentation()] });

const fs = require("fs");
const http = require("http");
const [name, port, next] = process.argv.slice(2);

function note(record) {
  fs.appendFileSync(`${name}.log`, JSON.stringify({ at: Date.now(), ...record }) + "\n");
}

function work(request, query, answer) {
  if (!next) return answer(Date.now() < Number(query.get("down_until")) ? 503 : 200);
  http
    .request(next + request.url, { method: request.method }, (reply) => {
      reply.resume();
      note({ got: reply.statusCode });
      answer(reply.statusCode === 200 ? 200 : 502);
    })
    .on("error", () => answer(502))
    .end();
}

http
  .createServer((request, response) => {
    const query = new URL(request.url, "http://service").searchParams;
    const answer = (status) => response.writeHead(status, { "Content-Length": 0 }).end();
    note({ baggage: request.headers.baggage ?? "" });
    setTimeout(work, query.get("slow") === name ? query.get("ms") : 0, request, query, answer);
  })
  .listen(port, "127.0.0.1");
