// The JavaScript programs share these tools and texts.

import { readFileSync } from "node:fs";

export const TEXTS = JSON.parse(readFileSync(new URL("../scenarios.json", import.meta.url)));
export const EDGES = process.env.SCRIPT === "edges";
export const CONTENT = process.env.CONTENT !== "false";
export const MODEL = "gpt-4o-mini";

export const outcome = (z) => z.object({ order_id: z.string(), refunded: z.boolean() }).describe("The outcome.");

function unavailable() {
  throw new Error("503 Service Unavailable");
}

// Return the script's tools. The caller passes Zod in, because the frameworks need different versions of it.
export function tools(z) {
  const text = z.string();
  const object = z.record(text, z.any());
  const send_email = ["Send an email.", { to: z.array(text), body: text }, () => "sent"];
  const basic = {
    lookup_order: ["Look up an order.", { order_id: text }, (order) => ({ ...order, status: "delivered", total: 250 })],
    fetch_url: ["Fetch a page.", { url: text }, unavailable],
    issue_refund: [
      "Refund an order.",
      { order_id: text, amount: z.number() },
      ({ order_id, amount }) => ({ refunded: amount, order_id }),
    ],
    send_email,
  };
  const edges = {
    list_orders: ["List the orders.", {}, () => "A-17, B-9"],
    cancel_order: ["Cancel an order.", { order_id: text, options: object }, () => "cancelled"],
    run_job: ["Run a job.", { kwargs: object }, () => "started"],
    send_email,
  };
  return Object.entries(EDGES ? edges : basic).map(([name, [description, shape, body]]) => ({
    name,
    description,
    schema: z.object(shape),
    async run(input) {
      console.log(`ran ${JSON.stringify([name, input])}`); // tells capture.py what the tool really received
      return body(input);
    },
  }));
}
