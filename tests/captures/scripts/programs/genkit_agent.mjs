// This program runs Genkit, which traces itself: an agent with a session, or for `edges` a flow with a retriever.

import { openAICompatible } from "@genkit-ai/compat-oai";
import { OTLPTraceExporter } from "@opentelemetry/exporter-trace-otlp-http";
import { BatchSpanProcessor } from "@opentelemetry/sdk-trace-base";
import { Document, InMemorySessionStore, generateMiddleware, genkit, z } from "genkit/beta";
import { enableTelemetry } from "genkit/tracing";
import { EDGES, MODEL, TEXTS, outcome, tools } from "./shop.mjs";

const processor = new BatchSpanProcessor(new OTLPTraceExporter());
await enableTelemetry({ spanProcessors: [processor] });

// Without this, the first tool that throws ends the run.
const toolErrors = generateMiddleware({ name: "toolErrors" }, () => ({
  tool(part, context, next) {
    const { name, ref } = part.toolRequest;
    return next(part, context).catch((error) => ({ toolResponse: { name, ref, output: error.message } }));
  },
}));
const model = openAICompatible({ name: "scripted", baseURL: process.env.OPENAI_BASE_URL, apiKey: false });
const ai = genkit({ plugins: [model, toolErrors.plugin()] });
const settings = {
  model: `scripted/${MODEL}`,
  system: TEXTS.instructions,
  tools: tools(z).map(({ name, description, schema, run }) =>
    ai.defineTool({ name, description, inputSchema: schema }, run),
  ),
  maxTurns: 20,
};

if (EDGES) {
  const retriever = ai.defineRetriever({ name: "policies" }, async () => ({
    documents: [Document.fromText(TEXTS.document, { id: "doc-1" })],
  }));
  const support = ai.defineFlow("support", async (prompt) => {
    const docs = await ai.retrieve({ retriever, query: TEXTS.query });
    return (await ai.generate({ ...settings, prompt, docs, output: { schema: outcome(z) } })).output;
  });
  await support(TEXTS.request);
} else {
  const store = new InMemorySessionStore();
  const agent = ai.defineAgent({ ...settings, name: "support", store, use: [toolErrors()] });
  await agent.chat({ sessionId: "conv-1" }).send(TEXTS.request);
}
await processor.shutdown();
