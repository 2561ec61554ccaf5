// This program runs a LangChain.js agent, under OpenInference or OpenLLMetry.

import * as callbackManagerModule from "@langchain/core/callbacks/manager";
import { awaitAllCallbacks } from "@langchain/core/callbacks/promises";
import { Document } from "@langchain/core/documents";
import { BaseRetriever } from "@langchain/core/retrievers";
import { RunnableLambda } from "@langchain/core/runnables";
import { ChatOpenAI } from "@langchain/openai";
import { OTLPTraceExporter } from "@opentelemetry/exporter-trace-otlp-proto";
import { detectResources, envDetector } from "@opentelemetry/resources";
import { BatchSpanProcessor, NodeTracerProvider } from "@opentelemetry/sdk-trace-node";
import { createAgent, tool, toolStrategy } from "langchain";
import { z } from "zod";
import { CONTENT, EDGES, MODEL, TEXTS, outcome, tools } from "./shop.mjs";

const provider = new NodeTracerProvider({
  resource: detectResources({ detectors: [envDetector] }),
  spanProcessors: [new BatchSpanProcessor(new OTLPTraceExporter())],
});
provider.register();
if (process.env.INSTRUMENTATION === "openinference") {
  const { LangChainInstrumentation } = await import("@arizeai/openinference-instrumentation-langchain");
  new LangChainInstrumentation().manuallyInstrument(callbackManagerModule);
} else {
  const { LangChainInstrumentation } = await import("@traceloop/instrumentation-langchain");
  new LangChainInstrumentation({ traceContent: CONTENT }).manuallyInstrument({ callbackManagerModule });
}

class PolicyRetriever extends BaseRetriever {
  lc_namespace = ["shop"];

  async _getRelevantDocuments() {
    return [new Document({ id: "doc-1", pageContent: TEXTS.document, metadata: { source: "policy.md" } })];
  }
}

const agent = createAgent({
  name: "support",
  model: new ChatOpenAI({ model: MODEL, configuration: { baseURL: process.env.OPENAI_BASE_URL } }),
  systemPrompt: TEXTS.instructions,
  tools: tools(z).map(({ run, ...definition }) => tool(run, definition)),
  responseFormat: EDGES ? toolStrategy(outcome(z).meta({ title: "Outcome" })) : undefined,
});
const config = { configurable: { thread_id: "conv-1" }, metadata: { thread_id: "conv-1", user_id: "user-7" } };

if (EDGES) {
  const answer = RunnableLambda.from(async (request, inner) => {
    const [document] = await new PolicyRetriever().invoke(TEXTS.query, inner);
    return agent.invoke({ messages: [["system", document.pageContent], ["user", request]] }, inner);
  });
  await answer.invoke(TEXTS.request, config);
} else {
  await agent.invoke({ messages: [["user", TEXTS.request]] }, config);
}
// LangChain runs its callbacks in the background, so the last spans may still be open.
await awaitAllCallbacks();
await provider.shutdown();
