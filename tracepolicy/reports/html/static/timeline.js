// This script lists an episode's events. A long one is folded, except at its ends and around the finding.

const SHOWN_WHOLE = 60;
const NEIGHBOURS = 6;
const UNFOLDED_AT_ONCE = 200;
const UNKNOWN = { omitted: "not captured", masked: "masked", cut: "cut short", unparsed: "not a JSON object" };
const BLOCKERS = { human: "a person", policy: "policy", permission: "a permission", model: "the model" };

function decider(event) {
  const how = [event.role, event.method].filter(Boolean).join(", ");
  return `${event.approver ?? "someone who is not named"}${how && ` (${how})`}`;
}

const decided = (event) => ({ approved: "Approved", denied: "Denied" })[event.decision] ?? "Unknown decision";

function outcomeOf(event) {
  if (event.outcome === "blocked") return `blocked by ${BLOCKERS[event.blocked_by] ?? "a control"}`;
  return event.outcome === "failed" && "failed";
}

function argumentsTable(event, marked = []) {
  if (!event.fields) return el("p.faint", `The arguments are ${UNKNOWN[event.args_state] ?? UNKNOWN.omitted}.`);
  if (!event.fields.length) return el("p.faint", "No arguments.");
  return el(
    "dl.fields",
    event.fields.map(([name, value]) =>
      el(
        marked.includes(name) ? "div.marked" : "div",
        el("dt", name),
        el("dd", marked.includes(name) ? el("mark", value) : value),
      ),
    ),
  );
}

function eventTitle(event) {
  const inline = (event.fields ?? [])
    .slice(0, 8)
    .map(([name, value]) => `${name}=${value.slice(0, 120)}`)
    .join(", ");
  switch (event.kind) {
    case "call":
      return [
        el("strong.code", event.tool ?? "unknown tool"),
        tag(event.effect !== "read" && event.effect !== "unknown" && event.effect),
        outcomeOf(event) && el("span.outcome", outcomeOf(event)),
        tag(event.inferred && "inferred"),
        el("span.preview.code", inline),
      ];
    case "retrieval":
      return [
        el("span", "Retrieval from ", el("strong.code", event.tool ?? "an unknown source")),
        outcomeOf(event) && el("span.outcome", outcomeOf(event)),
        el("span.preview.code", inline),
      ];
    case "approval":
      return [
        el("span", el("strong", decided(event)), " ", el("span.code", event.tool), ` by ${decider(event)}`),
        el("span.preview.code", inline),
      ];
    case "message":
      return [el("strong", "User"), el("span.preview", event.text?.slice(0, 300) ?? "The text was not captured.")];
    case "model":
      return [
        el("span.faint", `Model call${event.model ? ` to ${event.model}` : ""}`),
        outcomeOf(event) && el("span.outcome", "failed"),
      ];
    default:
      return el("strong", event.kind === "stop" ? "Told to stop" : "Told to resume");
  }
}

function eventBody(event, marked) {
  const passage = (name, text) => text && [el("h3", name), el("pre", { tabindex: "0" }, text)];
  const tokens =
    event.input_tokens != null && `${number(event.input_tokens)} tokens in, ${number(event.output_tokens ?? 0)} out`;
  const facts = [
    event.time != null && stamp(event.time),
    event.lasted > 0 && duration(event.lasted),
    tokens,
    event.call_id && `call ${event.call_id}`,
    event.span_id && `span ${event.span_id}`,
  ];
  return el(
    "div.body",
    ["call", "retrieval", "approval"].includes(event.kind) && argumentsTable(event, marked),
    passage("Message", event.text),
    passage("Error", event.error),
    passage("Result", event.result),
    identifiers(...facts),
  );
}

/** `mark` says where the chosen finding and its related event are, and which fields are at fault. */
function timelineList(report, { events, marks }, findings, chosen) {
  const mark = marks[chosen?.id] ?? {};
  const findingsAt = groupBy(findings, (finding) => marks[finding.id]?.event);
  const anchors = [0, events.length - 1, mark.event, mark.related].filter((at) => at != null);
  const isShown = (at) => events.length <= SHOWN_WHOLE || anchors.some((anchor) => Math.abs(anchor - at) <= NEIGHBOURS);

  const firstTimed = events.find((event) => event.time != null);

  /** An event whose format records no times shows its place in the order. */
  function offsetOf(at) {
    if (events[at].time == null) return `#${at + 1}`;
    return at ? `+${duration(events[at].time - firstTimed.time)}` : "start";
  }

  function row(at) {
    const event = events[at];
    const own = findingsAt.get(at) ?? [];
    const isKey = at === mark.event || at === mark.related;
    const classes = [
      event.kind,
      event.decision === "denied" && "denied",
      own.length && `flagged.${own[0].verdict}`,
      at === mark.related && "related",
    ];
    const labels = own.map((finding) =>
      el(
        `a.pill.${finding.verdict}`,
        { href: report.linkTo(finding.episode, finding.id), "aria-current": finding === chosen && "true" },
        `${VERDICTS[finding.verdict]}: ${finding.rule}`,
      ),
    );
    if (at === mark.related) labels.push(el("span.pill", mark.role));
    if (at === mark.event && chosen.reason === "missing" && report.ruleOf(chosen).needs_approval)
      labels.push(el("span.pill", "No approval"));
    return el(
      `li.event.${classes.filter(Boolean).join(".")}`,
      el("span.offset", offsetOf(at)),
      el(
        "div.what",
        el("details", { open: isKey || paper.isInUse }, el("summary", eventTitle(event)), eventBody(event, isKey ? mark.fields : [])),
        labels.length > 0 && el("div.labels", labels),
      ),
    );
  }

  function fold(from, to) {
    let flagged = 0;
    for (let at = from; at < to; at++) flagged += findingsAt.has(at);
    const unfold = () => {
      const end = Math.min(from + UNFOLDED_AT_ONCE, to);
      const rows = Array.from({ length: end - from }, (_, offset) => row(from + offset));
      item.replaceWith(...rows, ...(end < to ? [fold(end, to)] : []));
      rows[0].querySelector("summary").focus();
    };
    const text = `${counted(to - from, "more event")}${flagged ? `, ${number(flagged)} with findings` : ""}`;
    const item = el("li.fold", el("button", { onclick: unfold }, text));
    return item;
  }

  const items = [];
  for (let at = 0; at < events.length;) {
    const from = at;
    while (!isShown(at)) at++;
    items.push(at > from && fold(from, at), row(at++));
  }
  const list = el("ol.timeline", items);
  let onScreen; // the rows as the reader left them
  paper.redraws.set("timeline", () => {
    if (paper.isInUse) onScreen = [...list.children];
    if (onScreen) fill(list, paper.isInUse ? events.map((_, at) => row(at)) : onScreen);
  });
  return list;
}
