// Asks for chat completions with OpenAI's client and its own retries, and prints how each call went.
// Usage: node complete_chats.js URL, with a JSON array of {apiKey, calls, workers, restMs, options}
// on stdin. The output has a list of {status, began, ended} for each key, with times in seconds.
const { OpenAI } = require("openai");
const { setTimeout: rest } = require("timers/promises");

const now = () => performance.now() / 1000;

async function ask(client) {
  const began = now();
  const status = await client.chat.completions
    .create({ model: "any", messages: [{ role: "user", content: "hello" }] })
    .then(
      (completion) => completion.choices[0].message.content && 200,
      (error) => error.status ?? error.message,
    );
  return { status, began, ended: now() };
}

async function runBatch({ apiKey, calls = 1, workers = 1, restMs = 0, options }) {
  const client = new OpenAI({ apiKey, baseURL: process.argv[2], ...options });
  const results = [];
  async function work() {
    while (calls-- > 0) {
      results.push(await ask(client));
      await rest(restMs);
    }
  }
  await Promise.all(Array.from({ length: workers }, work));
  return [apiKey, results];
}

Promise.all(JSON.parse(require("fs").readFileSync(0, "utf8")).map(runBatch)).then((batches) =>
  process.stdout.write(JSON.stringify(Object.fromEntries(batches)), () => process.exit()),
);
