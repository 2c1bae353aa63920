// Takes OTLP exports in JSON through OpenTelemetry's own protobuf definitions, to bytes and back.
// A field that they do not know is lost on the way, and a value of the wrong type is changed.
// Usage: decode_otlp.js   It reads a JSON list of exports, and prints the list that comes back.
const { opentelemetry } = require("@opentelemetry/otlp-transformer/build/src/generated/root");
const { ExportTraceServiceRequest } = opentelemetry.proto.collector.trace.v1;

// OTLP's JSON has ids in hex, where protobuf's has base64.
const recoding = (from, to) => (key, value) =>
  ["traceId", "spanId", "parentSpanId"].includes(key) ? Buffer.from(value, from).toString(to) : value;

function throughProtobuf(exported) {
  const message = ExportTraceServiceRequest.fromObject(exported);
  const fault = ExportTraceServiceRequest.verify(message);
  if (fault) throw new Error(fault);
  const decoded = ExportTraceServiceRequest.decode(ExportTraceServiceRequest.encode(message).finish());
  return ExportTraceServiceRequest.toObject(decoded, { longs: String, bytes: String });
}

const exported = JSON.parse(require("fs").readFileSync(0, "utf8"), recoding("hex", "base64"));
console.log(JSON.stringify(exported.map(throughProtobuf), recoding("base64", "hex")));
