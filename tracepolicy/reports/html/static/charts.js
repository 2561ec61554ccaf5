// This script draws findings over time and by rule. It uses plain boxes, which fit any width without scaling text.

const [SECOND, MINUTE, HOUR, DAY] = [1000, 60_000, 3_600_000, 86_400_000];
const STEPS = [
  ...[1, 2, 5, 10, 15, 30].flatMap((count) => [count * SECOND, count * MINUTE]),
  ...[1, 2, 3, 6, 12].map((count) => count * HOUR),
  ...[1, 2, 7, 14, 30, 90, 365, 3650, 36_500].map((count) => count * DAY),
].sort((left, right) => left - right);
const [FEWEST_BARS, MOST_BARS] = [12, 48];
const MOST_RULES = 6;

function tally(findings) {
  const counts = { violation: 0, unverifiable: 0, near_miss: 0 };
  for (const finding of findings) counts[finding.verdict]++;
  return Object.entries(counts).filter(([, count]) => count);
}

const inWords = (counts) => counts.map(([verdict, count]) => `${VERDICTS[verdict]}: ${number(count)}`).join(", ");

function stack(counts, side, share) {
  const parts = counts.map(([verdict, count]) => el(`span.${verdict}`, { style: { flexGrow: count } }));
  return el("span.stack", { style: { [side]: `${100 * share}%` } }, parts);
}

/**
 * The period that was asked for, or else that of the traffic, cut into bars that stay put while a filter changes.
 * Bars begin at round times, so the first and the last may be narrower than the others.
 */
function timeAxis(findings, { since, until, first, last }) {
  let start = findings.reduce((least, each) => Math.min(least, each.time), since ?? first ?? Infinity);
  let end = findings.reduce((most, each) => Math.max(most, each.time), until ?? last ?? -Infinity);
  const step = STEPS.find((size) => (end - start) / size < MOST_BARS - 1);
  if (until == null) end = (Math.floor(end / step) + 1) * step;
  if (since == null) start = Math.min(Math.floor(start / step), Math.ceil(end / step) - FEWEST_BARS) * step;
  const offset = Math.floor(start / step);
  const bars = Math.max(Math.ceil(end / step) - offset, 1);
  return {
    step,
    bars,
    barOf: (time) => Math.min(Math.floor(time / step) - offset, bars - 1),
    edge: (bar) => Math.min(Math.max((offset + bar) * step, start), end),
  };
}

/** The top of the scale: a round number whose half is whole. */
function roundedUp(count) {
  const unit = 10 ** Math.floor(Math.log10(Math.max(count, 1)));
  return [1, 2, 3, 4, 6, 8, 10].map((times) => times * unit).find((top) => top >= count && top % 2 === 0);
}

function timeChart(findings, { step, bars, barOf, edge }) {
  const groups = groupBy(findings, (finding) => barOf(finding.time));
  const most = Math.max(0, ...[...groups.values()].map((group) => group.length));
  const top = roundedUp(most);
  const label = (bar) => stamp(edge(bar)).slice(0, step >= DAY ? 10 : step >= MINUTE ? 16 : 19);
  const columns = Array.from({ length: bars }, (_, bar) => {
    const group = groups.get(bar) ?? [];
    const counts = tally(group);
    const title = `${label(bar)}\n${inWords(counts) || "No finding"}`;
    const style = { flexGrow: Math.max(edge(bar + 1) - edge(bar), 1) };
    return el("span.column", { title, style }, group.length > 0 && stack(counts, "height", group.length / top));
  });
  const description = `${counted(findings.length, "finding")} from ${label(0)} to ${label(bars)}, at most ${number(most)} in a bar`;
  return [
    el("h2", "Findings over time", el("small", `a bar is ${duration(step)}`)),
    el(
      "div.plot",
      { role: "img", "aria-label": description },
      el(
        "div.scale",
        [top, top / 2, 0].map((tick) => el("span", number(tick))),
      ),
      el("div.columns", columns),
      el("div.axis", el("span", label(0)), el("span", label(bars))),
    ),
  ];
}

function ruleChart(findings, chosen, choose) {
  const groups = [...groupBy(findings, (finding) => finding.rule)]; // the worst rule first, as the findings are
  const most = groups.reduce((largest, [, group]) => Math.max(largest, group.length), 0);
  const rows = groups
    .filter(([rule], at) => at < MOST_RULES || rule === chosen)
    .map(([rule, group]) => {
      const counts = tally(group);
      const attributes = { "aria-pressed": String(rule === chosen), "data-rule": rule, title: inWords(counts) };
      return el(
        "button.rule-bar",
        { ...attributes, onclick: () => choose(rule === chosen ? "" : rule) },
        el("span.name", rule),
        el("span.count", number(group.length)),
        stack(counts, "width", group.length / most),
      );
    });
  const legend = Object.entries(VERDICTS).map(([verdict, name]) => el(`span.key.${verdict}`, name));
  const others = groups.length - rows.length;
  return [
    el("h2", "Findings by rule", others > 0 && el("small", `${counted(others, "more rule")} in the filter`)),
    el("div.rule-bars", rows),
    el("p.legend", legend),
  ];
}
