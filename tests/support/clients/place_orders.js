// Places orders with a maker's own client and its own retries, and prints the replies as JSON.
// Usage: node place_orders.js CLIENT URL, with a JSON array of {caller, key, item} on stdin.
const [name, url] = process.argv.slice(2);

// Each makes one caller's client, and gives the function that places an order with it.
const clients = {
  stripe(caller) {
    const { hostname: host, port } = new URL(url);
    const stripe = require("stripe")("sk_test_platform", { host, port, protocol: "http" });
    return ({ key, item }) =>
      stripe.customers.create(
        { name: item },
        { stripeAccount: caller, ...(key && { idempotencyKey: key }) },
      );
  },
  openai: (caller) => withOpenAI(new (require("openai").OpenAI)({ apiKey: caller, baseURL: url })),
  // This one sends its credential as `api-key`.
  azure: (caller) =>
    withOpenAI(
      new (require("openai").AzureOpenAI)({ apiKey: caller, baseURL: url, apiVersion: "1" }),
    ),
};

// OpenAI's client sends no key unless it is given the header.
function withOpenAI(client) {
  return ({ key, item }) =>
    client.vectorStores.create({ name: item }, { headers: { "Idempotency-Key": key } });
}

async function main() {
  const orders = JSON.parse(require("fs").readFileSync(0, "utf8"));
  const callers = new Map(orders.map(({ caller }) => [caller, clients[name](caller)]));
  const placeAll = (some) => Promise.all(some.map((order) => callers.get(order.caller)(order)));
  const first = await placeAll(orders);
  // The application repeats those whose key it chose, as after a restart of its job.
  const repeats = await placeAll(orders.filter(({ key }) => key));
  process.stdout.write(JSON.stringify([...first, ...repeats]), () => process.exit());
}

main();
