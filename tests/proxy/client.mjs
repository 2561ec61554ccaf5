// The official TypeScript client: `node client.mjs SDK_FOLDER URL|COMMAND...`. It prints what it saw, as JSON.
import { createRequire } from "node:module";

const [folder, ...target] = process.argv.slice(2);
const load = (name) => createRequire(`${folder}/`)(`@modelcontextprotocol/sdk/${name}.js`);
const transport = target[0].startsWith("http")
  ? new (load("client/streamableHttp").StreamableHTTPClientTransport)(new URL(target[0]))
  : new (load("client/stdio").StdioClientTransport)({ command: target[0], args: target.slice(1) });
const client = new (load("client/index").Client)({ name: "test", version: "1" }, { capabilities: { elicitation: {} } });

const seen = { progress: [], questions: 0 };
client.setRequestHandler(load("types").ElicitRequestSchema, async ({ params }) => {
  seen.questions++;
  return params.message.includes('"amount":10}') ? { action: "accept", content: {} } : { action: "decline" };
});
const call = async (name, args = {}, options = {}) => {
  const result = await client.callTool({ name, arguments: args }, undefined, options);
  return [Boolean(result.isError), result.content[0].text];
};

await client.connect(transport);
seen.tools = (await client.listTools()).tools.length;
seen.count = await call("count");
seen.forbidden = await call("drop_database");
seen.approved = await call("issue_refund", { order: "A", amount: 10 });
seen.declined = await call("issue_refund", { order: "A", amount: 99 });
const stop = new AbortController();
const onprogress = ({ progress }) => progress >= 1 && (seen.progress.push(progress), stop.abort());
seen.cancelled = await call("hang", { name: "it" }, { signal: stop.signal, onprogress }).catch(() => true);
// The test says when the server has noted the cancellation.
await new Promise((resolve) => process.stdin.once("data", resolve));
seen.died = await call("die").catch((error) => error.code);
console.log(JSON.stringify(seen));
await client.close();
process.exit(0);
