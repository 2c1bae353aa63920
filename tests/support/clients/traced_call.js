// A caller and a service, both traced by OpenTelemetry's SDK. The service fails its first request.
// Usage: traced_call.js PORT PROXY_URL   It makes one call, and prints the SDK's spans.
const sdk = require("@opentelemetry/sdk-trace-node");
const { registerInstrumentations } = require("@opentelemetry/instrumentation");
const { HttpInstrumentation } = require("@opentelemetry/instrumentation-http");

const spans = [];
const onEnd = (span) =>
  spans.push({ ...span.spanContext(), parentSpanId: span.parentSpanContext?.spanId });
new sdk.NodeTracerProvider({ spanProcessors: [{ onStart() {}, onEnd }] }).register();
registerInstrumentations({ instrumentations: [new HttpInstrumentation()] });

const http = require("http");
const [port, proxy] = process.argv.slice(2);
let requests = 0;

const service = http.createServer((request, response) =>
  response.writeHead(++requests === 1 ? 503 : 200, { Connection: "close" }).end()
);
service.listen(port, "127.0.0.1", () =>
  http.get(`${proxy}/orders`, { agent: false }, (reply) => reply.resume().on("end", () => service.close()))
);
process.on("exit", () => console.log(JSON.stringify(spans)));
