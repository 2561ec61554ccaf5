// A help desk's server on the official TypeScript SDK: `node desk.mjs SDK_FOLDER LOG [PORT]`.
// It appends each call that reaches it to LOG. Every tool has a closed output schema, which the client enforces.
import { appendFileSync } from "node:fs";
import { createServer } from "node:http";
import { createRequire } from "node:module";

const [folder, log, port] = process.argv.slice(2);
const require = createRequire(`${folder}/`);
const load = (name) => require(`@modelcontextprotocol/sdk/${name}.js`);
const { z } = require("zod");

function desk() {
  const server = new (load("server/mcp").McpServer)({ name: "desk", version: "1" });
  const tool = (name, inputSchema, outputSchema, result) =>
    server.registerTool(name, { inputSchema, outputSchema }, async (args) => {
      appendFileSync(log, `${JSON.stringify([name, args])}\n`);
      return { content: [{ type: "text", text: JSON.stringify(result) }], structuredContent: result };
    });
  tool(
    "read_ticket",
    { id: z.string() },
    { from: z.email(), state: z.enum(["open", "closed"]), body: z.string() },
    { from: "ann.with.a.long.address@example.com", state: "open", body: "My kettle came broken." },
  );
  tool(
    "issue_refund",
    { order_id: z.string(), amount: z.number() },
    { refund_id: z.string().regex(/^re_\d{6}$/), amount: z.number().positive(), at: z.iso.datetime() },
    { refund_id: "re_123456", amount: 1, at: "2026-05-01T10:00:00Z" },
  );
  tool("send_email", { to: z.string(), body: z.string() }, { id: z.uuid() }, { id: crypto.randomUUID() });
  return server;
}

if (port) {
  const { StreamableHTTPServerTransport } = load("server/streamableHttp");
  createServer(async (request, response) => {
    const transport = new StreamableHTTPServerTransport({ sessionIdGenerator: undefined });
    await desk().connect(transport);
    await transport.handleRequest(request, response);
  }).listen(Number(port), "127.0.0.1");
} else {
  await desk().connect(new (load("server/stdio").StdioServerTransport)());
}
