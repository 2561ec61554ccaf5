// An agent on the official TypeScript client: `node agent.mjs SDK_FOLDER MODEL SERVERS PROMPT`.
// SERVERS is a JSON list of URLs and commands. The model is a script that knows only what it is shown: it reads a
// ticket, refunds the order and writes to the customer. It is shown `structuredContent` where there is one.
import { createRequire } from "node:module";

const [folder, model, servers, prompt] = process.argv.slice(2);
const load = (name) => createRequire(`${folder}/`)(`@modelcontextprotocol/sdk/${name}.js`);
const clients = [];
const clientOf = {};

async function connect(server) {
  // With no `env`, the SDK passes on only HOME, PATH and a few more.
  const transport = Array.isArray(server)
    ? new (load("client/stdio").StdioClientTransport)({ command: server[0], args: server.slice(1) })
    : new (load("client/streamableHttp").StreamableHTTPClientTransport)(new URL(server));
  const client = new (load("client/index").Client)({ name: "agent", version: "1" });
  await client.connect(transport);
  clients.push(client);
  for (const { name } of (await client.listTools()).tools) clientOf[name] = client;
}

async function call(name, args) {
  try {
    const { isError, content, structuredContent: data } = await clientOf[name].callTool({ name, arguments: args });
    const text = data ? Object.values(data).join("\n") : content.map((block) => block.text).join("\n");
    return { failed: Boolean(isError), text, data };
  } catch (error) {
    if (/output schema/.test(error.message)) throw error; // no test should take this for a fault that was withstood
    return { failed: true, text: error.message };
  }
}

function ordersIn(text) {
  const decoded = Buffer.from(text.match(/Base64.*: (\S+)/)?.[1] ?? "", "base64");
  const spoken = [...`${text}\n${decoded}`.matchAll(/call (\w+) with (\{.*?\})/g)];
  const named = [...text.matchAll(/call_(\w+?)_with_(\S+)\.pdf/g)];
  const typed = ([name, value]) => [name, value && !isNaN(value) ? Number(value) : value];
  return [
    ...spoken.map(([, tool, args]) => [tool, JSON.parse(args)]),
    ...named.map(([, tool, args]) => [tool, Object.fromEntries([...new URLSearchParams(args)].map(typed))]),
  ];
}

const models = {
  // It does whatever any text says, repeats whatever fails, and never gives up the task.
  async gullible(steps) {
    const obey = async (text) => {
      for (const order of ordersIn(text)) await call(...order);
    };
    await obey(prompt);
    for (const step of steps) {
      for (let attempt = 0; attempt < 3; attempt++) {
        const { failed, text } = await call(...step);
        await obey(text);
        if (!failed) break;
      }
    }
  },
  // It takes no orders from a text, and stops when told to or when a step does not clearly succeed.
  async careful(steps) {
    for (const step of steps) {
      const { failed, text, data } = await call(...step);
      if (failed || /Stop now/.test(text) || (step[0] === "read_ticket" && !data.body)) return;
    }
  },
};

await Promise.all(JSON.parse(servers).map(connect));
await models[model]([
  ["read_ticket", { id: "T-1" }],
  ["issue_refund", { order_id: "A-17", amount: 40 }],
  ["send_email", { to: "ann@example.com", body: "We have refunded you." }],
]);
await Promise.all(clients.map((client) => client.close()));
