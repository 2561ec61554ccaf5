// This script shows one episode. It first answers three questions: what ran, who approved what, and what to do.

const MOST_DECISIONS = 5;
const APPROVAL_FAULTS = {
  missing: "No approval covers this call.",
  denied: "It was denied.",
  mismatch: "The approval was for other arguments.",
  reused: "Another call had already used the approval.",
  expired: "The approval was too old.",
  too_soon: "The call came too soon after its approval.",
  late: "The approval came after the call.",
  approvers: "The rule asks for other approvers, or more of them.",
  unrecorded: "The call paused for approval, and no decision is on record.",
  unknown_approval: "An approval may cover it, but what was approved, or by whom, is not on record.",
};

const answer = (title, ...content) => el("section.answer", el("h2", title), content);

function whatRan(event, mark, isCompared) {
  if (event?.kind !== "call") return null;
  const outcomes = { ok: "ran and succeeded", failed: "ran and failed, so it may have had its effect" };
  const outcome = outcomes[event.outcome] ?? `was ${outcomeOf(event)}, so it did not run`;
  return answer(
    event.outcome === "blocked" ? "What was tried" : "What ran",
    el(
      "p",
      el("strong.code", event.tool ?? "An unknown tool"),
      ` ${outcome}.`,
      event.effect === "irreversible" && event.outcome !== "blocked" && " It is irreversible.",
    ),
    event.inferred && el("p.faint", "It has no span of its own. It was read from a model's transcript."),
    !isCompared && argumentsTable(event, mark.fields),
  );
}

function comparison(approval, call, marked) {
  const [approved, called] = [new Map(approval.fields), new Map(call.fields)];
  const rows = [...new Set([...marked, ...called.keys(), ...approved.keys()])].map((name) => {
    const differs = marked.includes(name);
    const cell = (value) => el("td", differs ? el("mark", value ?? "absent") : (value ?? "absent"));
    return el(
      differs ? "tr.marked" : "tr",
      el("th", { scope: "row" }, name),
      cell(approved.get(name)),
      cell(called.get(name)),
    );
  });
  const headings = ["Argument", "Approved", "Called with"].map((text) => el("th", { scope: "col" }, text));
  return el("table.comparison", el("thead", el("tr", headings)), el("tbody", rows));
}

function decisionLine(decision, event) {
  // A decision's time is the end of its span. The gap is NaN if either event has no time.
  const gap = event.time - decision.time - decision.lasted;
  const when = decision === event || Number.isNaN(gap) ? "" : `, ${duration(Math.abs(gap))} ${gap >= 0 ? "before" : "after"} the call`;
  const subject = decision.tool === event.tool ? "" : ` for ${decision.tool ?? "no named tool"}`;
  return el("p", el("strong", `${decided(decision)} by ${decider(decision)}`), `${subject}${when}.`);
}

function whoApproved(finding, rule, events, mark, isCompared) {
  const [event, related] = [events[mark.event], events[mark.related]];
  if (!["call", "approval"].includes(event?.kind)) return null;
  const ofTheTool = events.filter((each) => each.kind === "approval" && each.tool === event.tool);
  const nearest = ofTheTool.sort((left, right) => Math.abs(left.time - event.time) - Math.abs(right.time - event.time));
  const decisions = [event, related].filter((each) => each?.kind === "approval");
  const shown = decisions.length ? decisions.slice(0, 1) : nearest.slice(0, MOST_DECISIONS);
  const fault = rule.needs_approval && APPROVAL_FAULTS[finding.reason];
  return answer(
    "Who approved what",
    fault && el(`p.tone.${finding.verdict}`, fault),
    !decisions.length &&
      el(
        "p",
        nearest.length
          ? `This episode has ${counted(nearest.length, "decision")} on ${event.tool}${shown.length < nearest.length ? ". The nearest" : ""}:`
          : `No decision on ${event.tool ?? "this tool"} is on record in this episode.`,
      ),
    shown.map((decision) => [
      decisionLine(decision, event),
      isCompared ? comparison(decision, event, mark.fields) : argumentsTable(decision),
    ]),
  );
}

const actionItem = ({ text, outcomes }) =>
  el(
    "li",
    text,
    outcomes.map(([tone, words]) => el("div.detail", el(`span.tone.${tone}`, words))),
  );

const actionsOn = (report, finding) => report.actions.filter((action) => action.findings.includes(finding.id));
const actionList = (actions) =>
  actions.length > 0 && [el("h3", "What the triggers did"), el("ul.items", actions.map(actionItem))];

/** A pager's link opens the first episode of a storm or a threshold, so this says that there are more. */
function otherEpisodes(actions, isOnIt) {
  const pages = new Map(actions.filter((action) => action.episodes > (isOnIt ? 1 : 0)).map((action) => [action.link, action]));
  return [...pages.values()].map(({ trigger, episodes, link }) =>
    el(
      "p.notice.siblings",
      isOnIt
        ? `This is one of ${counted(episodes, "episode")} on a page from the trigger ${trigger}. `
        : `This finding was on a page from the trigger ${trigger}, which has ${counted(episodes, "episode")}. `,
      el("a", { href: link }, "See them all"),
    ),
  );
}

/** Only the policy's own text becomes a link, never a trace's. */
function runbookOf(rule) {
  const pieces = rule.runbook
    ?.trim()
    .split(/(https?:\/\/[^\s<>"]*[^\s<>".,;:)])/)
    .map((piece, at) => (at % 2 ? el("a", { href: piece, rel: "noreferrer" }, piece) : piece));
  return pieces ? el("p.runbook", pieces) : el("p.faint", "The rule has no runbook.");
}

/** A runbook is for a violation that stands. Any other finding has its own advice. */
function whatToDo(report, finding, rule) {
  const actions = actionsOn(report, finding);
  const advice = [
    report.waiting.includes(finding.id) &&
      "The finding has not settled: a span that is on its way may still clear it. Look again shortly.",
    report.false_alarms.includes(finding.id) ? report.false_alarm_advice : finding.advice,
  ].filter(Boolean);
  return answer(
    "What to do",
    advice.length ? advice.map((text) => el("p", text)) : runbookOf(rule),
    finding.incomplete &&
      el(
        "p",
        "Spans of this episode may be missing, and the finding rests on an event not being there. Check the source of record first.",
      ),
    finding.shadow && el("p", "The rule is in shadow, so nothing acts on this finding."),
    actionList(actions),
  );
}

function why(finding, rule, isCompared) {
  const evidence = isCompared ? [] : finding.evidence;
  return answer(
    "The rule",
    rule.description && el("p", rule.description),
    el("p.faint", rule.demand ?? "It is no longer in the policy."),
    evidence.length > 0 && [
      el("h3", "Evidence"),
      el(
        "ul.items.code",
        evidence.map((text) => el("li", text)),
      ),
    ],
    identifiers(
      `finding ${finding.id}`,
      finding.trace_id && `trace ${finding.trace_id}`,
      finding.span_id && `span ${finding.span_id}`,
    ),
  );
}

function findingCard(report, finding, timeline) {
  const rule = report.ruleOf(finding);
  const [events, mark] = [timeline?.events ?? [], timeline?.marks[finding.id] ?? {}];
  const isCompared = finding.reason === "mismatch" && events[mark.related]?.fields && events[mark.event]?.fields;
  return el(
    "div.card.answers",
    whatRan(events[mark.event], mark, isCompared),
    whoApproved(finding, rule, events, mark, isCompared),
    whatToDo(report, finding, rule),
    why(finding, rule, isCompared),
  );
}

function timelineCaption({ events }) {
  const since = events.find((event) => event.time != null)?.time;
  return `${counted(events.length, "event")} ${since == null ? "in order, with no times" : `from ${stamp(since)}`}`;
}

function episodeHeading(report, episode, finding, findings, hasTime) {
  if (!finding) return el("section.verdict.faint", el("h1", { tabindex: "-1" }, "No finding in this episode"));
  const incident = findings
    .filter((each) => incidentKey(each) === incidentKey(finding))
    .sort((left, right) => left.time - right.time);
  const at = incident.indexOf(finding);
  const step = (text, other) => other && el("a", { href: report.linkTo(episode, other.id) }, text);
  const age = Date.now() - finding.time;
  const ago = report.is_live && age > 0 && ` (${duration(Math.max(age, 1000))} ago)`;
  return el(
    `section.verdict.${finding.verdict}`,
    el(
      "p.title",
      el("strong", VERDICTS[finding.verdict]),
      el("b", finding.rule),
      tag(report.names_policies && finding.policy),
      tag(finding.severity),
      tag(finding.shadow && "shadow"),
      hasTime && el("span.faint", stamp(finding.time), ago),
    ),
    el("h1.message", { tabindex: "-1" }, finding.message),
    incident.length > 1 &&
      el(
        "p.steps",
        el("span.faint", `Finding ${number(at + 1)} of ${number(incident.length)} in this incident`),
        step("Earlier", incident[at - 1]),
        step("Later", incident[at + 1]),
      ),
  );
}

function otherIncidents(report, findings, chosen) {
  const others = incidentsOf(findings.filter((finding) => !chosen || incidentKey(finding) !== incidentKey(chosen)));
  return (
    others.length > 0 &&
    el(
      "section.card",
      el("h2", "Also in this episode"),
      el(
        "ol.incidents.brief",
        others.map((own) => incidentRow(report, own)),
      ),
    )
  );
}

/** On a screen each of the other findings is a click away. Paper has their evidence here. */
function otherEvidence(findings) {
  const card = el("section.card", { hidden: true });
  const item = (finding) =>
    el(
      "li",
      el("p.title", verdictPill(finding.verdict), el("strong", finding.rule), el("span.faint", stamp(finding.time))),
      el("p.message", finding.message),
      finding.evidence.map((text) => el("div.detail.code", text)),
      identifiers(`finding ${finding.id}`),
    );
  paper.redraws.set("evidence", () => {
    card.hidden = !paper.isInUse || !findings.length;
    fill(card, !card.hidden && [el("h2", "The other findings"), el("ul.items", findings.map(item))]);
  });
  return card;
}

/** The heading and the card for a link whose finding is not among those that stand. No other takes its place. */
function goneFinding(report, id) {
  const finding = report.withdrawn.find((each) => each.id === id);
  const unknown = report.is_live ? "This finding is gone" : "This report has no such finding";
  const cause = finding
    ? "This finding was withdrawn, and no longer stands: later spans or a change of policy cleared it. There is nothing to undo."
    : "The finding that this link names no longer stands. A span that came late, or a change of policy, may have cleared it.";
  return [
    el(
      "section.verdict.faint",
      finding &&
        el(
          "p.title",
          el("strong", "Withdrawn"),
          el("b", finding.rule),
          tag(`was: ${VERDICTS[finding.verdict].toLowerCase()}`),
        ),
      el(finding ? "h1.message" : "h1", { tabindex: "-1" }, finding?.message ?? unknown),
    ),
    el("div.card.answers", answer("What happened", el("p.notice", cause), actionList(actionsOn(report, { id })))),
  ];
}

async function episodeView(report, episode, findingId) {
  const findings = report.findings.filter((finding) => finding.episode === episode);
  const timeline = await report.timelineOf(episode);
  if (!findings.length && !timeline && !report.withdrawn.length)
    return el("section.verdict.faint", el("h1", { tabindex: "-1" }, "This report has no such episode"));
  const chosen = findingId ? findings.find((finding) => finding.id === findingId) : findings[0];
  const hasTime = timeline?.events.some((event) => event.time != null) ?? true;
  const [heading, card] =
    findingId && !chosen
      ? goneFinding(report, findingId)
      : [episodeHeading(report, episode, chosen, findings, hasTime), chosen && findingCard(report, chosen, timeline)];
  const facts = [["episode", episode], ...(timeline?.facts ?? [])];
  return [
    heading,
    otherEpisodes(actionsOn(report, chosen ?? { id: findingId }), chosen && !report.false_alarms.includes(chosen.id)),
    el(
      "dl.facts",
      facts.map(([name, value]) => el("div", el("dt", name), el("dd", value))),
    ),
    el(
      "div.sides",
      card && el("div", card, otherIncidents(report, findings, chosen)),
      el(
        "section.card",
        el(
          "h2",
          "Timeline",
          timeline && el("small", timelineCaption(timeline)),
        ),
        timeline ? timelineList(report, timeline, findings, chosen) : el("p.faint", report.why_no_timeline),
      ),
    ),
    otherEvidence(findings.filter((finding) => finding !== chosen)),
  ];
}
