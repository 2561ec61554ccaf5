// This program runs a Mastra agent, under Mastra's own tracing and its OpenTelemetry exporter.

import { Agent } from "@mastra/core/agent";
import { Mastra } from "@mastra/core/mastra";
import { InMemoryStore } from "@mastra/core/storage";
import { createTool } from "@mastra/core/tools";
import { Memory } from "@mastra/memory";
import { Observability } from "@mastra/observability";
import { OtelExporter } from "@mastra/otel-exporter";
import { z } from "zod";
import { CONTENT, EDGES, MODEL, TEXTS, outcome, tools } from "./shop.mjs";

const exporter = new OtelExporter({
  provider: { custom: { endpoint: `${process.env.OTEL_EXPORTER_OTLP_ENDPOINT}/v1/traces`, protocol: "http/protobuf" } },
  signals: { logs: false },
  batchSize: 8,
});
const observability = new Observability({
  configs: { otel: { serviceName: process.env.OTEL_SERVICE_NAME, exporters: [exporter] } },
});
const support = new Agent({
  id: "support",
  name: "support",
  instructions: TEXTS.instructions,
  model: { id: `scripted/${MODEL}`, url: process.env.OPENAI_BASE_URL, apiKey: process.env.OPENAI_API_KEY },
  memory: new Memory(),
  tools: Object.fromEntries(
    tools(z).map(({ name, description, schema, run }) => [
      name,
      createTool({ id: name, description, inputSchema: schema, execute: run }),
    ]),
  ),
});
const mastra = new Mastra({ agents: { support }, storage: new InMemoryStore(), observability });
await mastra.getAgent("support").generate(TEXTS.request, {
  maxSteps: 20,
  memory: { thread: "conv-1", resource: "user-7" },
  tracingOptions: { hideInput: !CONTENT, hideOutput: !CONTENT },
  structuredOutput: EDGES ? { schema: outcome(z) } : undefined,
});
await observability.shutdown();
