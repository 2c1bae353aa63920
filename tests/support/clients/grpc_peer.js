// gRPC's own Node package as a server and a client. It is the twin of grpc_peers.py, which says
// what the methods do. It serves on the port in its argument, and makes a call for each line of
// its input.
const grpc = require("@grpc/grpc-js");
const readline = require("readline");

const same = (bytes) => bytes;
const codec = {
  requestSerialize: same,
  requestDeserialize: same,
  responseSerialize: same,
  responseDeserialize: same,
};

function notesOf(call) {
  const notes = new grpc.Metadata();
  for (const name of ["note", "note-bin"]) {
    for (const value of call.metadata.get(name)) notes.add(name, value);
  }
  return notes;
}

const handlers = {
  Unary(call, answer) {
    call.sendMetadata(notesOf(call));
    answer(null, call.request, notesOf(call));
  },
  Download(call) {
    call.sendMetadata(notesOf(call));
    for (let i = 0; i < 3; i++) call.write(call.request);
    call.end(notesOf(call));
  },
  Upload(call, answer) {
    const parts = [];
    call.sendMetadata(notesOf(call));
    call.on("data", (part) => parts.push(part));
    call.on("end", () => answer(null, Buffer.concat(parts), notesOf(call)));
  },
  Chat(call) {
    call.sendMetadata(notesOf(call));
    call.write(Buffer.from("hello"));
    call.on("data", (part) => call.write(part));
    call.on("end", () => call.end(notesOf(call)));
  },
  Missing(call, answer) {
    answer({ code: grpc.status.NOT_FOUND, details: "100% göne", metadata: notesOf(call) });
  },
  Hang() {},
};

function serve(port) {
  const methods = {};
  for (const name of Object.keys(handlers)) {
    methods[name] = {
      path: `/test.Shop/${name}`,
      requestStream: name === "Upload" || name === "Chat",
      responseStream: name === "Download" || name === "Chat",
      ...codec,
    };
  }
  const server = new grpc.Server();
  server.addService(methods, handlers);
  server.bindAsync(`127.0.0.1:${port}`, grpc.ServerCredentials.createInsecure(), () => {});
}

const textsOf = (metadata) =>
  Object.fromEntries(
    Object.entries(metadata.getMap()).map(([name, value]) => [name, value.toString("latin1")]),
  );

function begin(client, order, got) {
  const metadata = new grpc.Metadata();
  for (const [name, text] of Object.entries(order.metadata)) {
    metadata.add(name, name.endsWith("-bin") ? Buffer.from(text, "latin1") : text);
  }
  const method = [`/test.Shop/${order.method}`, same, same];
  const options = [metadata, { deadline: Date.now() + order.timeout * 1000 }];
  const messages = order.messages.map((text) => Buffer.from(text));
  const keep = (error, reply) => error || got.replies.push(reply.toString());
  if (order.method === "Upload") {
    const call = client.makeClientStreamRequest(...method, ...options, keep);
    messages.forEach((message) => call.write(message));
    return call.end();
  }
  if (order.method === "Download") {
    const call = client.makeServerStreamRequest(...method, messages[0], ...options);
    return call.on("data", (reply) => keep(null, reply));
  }
  if (order.method === "Chat") {
    const call = client.makeBidiStreamRequest(...method, ...options);
    return call.on("data", (reply) => {
      keep(null, reply);
      if (messages.length) call.write(messages.shift());
      else call.end();
    });
  }
  return client.makeUnaryRequest(...method, messages[0], ...options, keep);
}

function obey(order) {
  const credentials = order.trusted
    ? grpc.credentials.createSsl(Buffer.from(order.trusted))
    : grpc.credentials.createInsecure();
  const client = new grpc.Client(`127.0.0.1:${order.port}`, credentials, order.options);
  const got = { replies: [], head: {} };
  const call = begin(client, order, got);
  call.on("error", () => {});
  call.on("metadata", (head) => (got.head = textsOf(head)));
  call.on("status", ({ code, details, metadata }) =>
    setImmediate(() => {
      const ending = { status: grpc.status[code], details, trailers: textsOf(metadata) };
      console.log(JSON.stringify({ ...got, ...ending }));
      client.close();
    }),
  );
}

serve(process.argv[2]);
readline
  .createInterface({ input: process.stdin })
  .on("line", (line) => obey(JSON.parse(line)))
  .on("close", () => process.exit(0));
