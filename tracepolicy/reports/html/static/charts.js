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

/** The bars that cover every finding. They stay put while a filter changes. */
function timeAxis(findings) {
  const first = findings.reduce((least, each) => Math.min(least, each.time), Infinity);
  const last = findings.reduce((most, each) => Math.max(most, each.time), -Infinity);
  const step = STEPS.find((size) => (last - first) / size < MOST_BARS - 1);
  const needed = Math.floor(last / step) - Math.floor(first / step) + 1;
  const bars = Math.max(needed, FEWEST_BARS);
  return { step, bars, start: (Math.floor(first / step) - Math.floor((bars - needed) / 2)) * step };
}

/** The top of the scale: a round number whose half is whole. */
function roundedUp(count) {
  const unit = 10 ** Math.floor(Math.log10(Math.max(count, 1)));
  return [1, 2, 3, 4, 6, 8, 10].map((times) => times * unit).find((top) => top >= count && top % 2 === 0);
}

function timeChart(findings, { step, bars, start }) {
  const groups = groupBy(findings, (finding) => Math.floor((finding.time - start) / step));
  const most = Math.max(0, ...[...groups.values()].map((group) => group.length));
  const top = roundedUp(most);
  const label = (bar) => stamp(start + bar * step).slice(0, step >= DAY ? 10 : step >= MINUTE ? 16 : 19);
  const columns = Array.from({ length: bars }, (_, bar) => {
    const group = groups.get(bar) ?? [];
    const counts = tally(group);
    const title = `${label(bar)}\n${inWords(counts) || "No finding"}`;
    return el("span.column", { title }, group.length > 0 && stack(counts, "height", group.length / top));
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
  const groups = [...groupBy(findings, (finding) => finding.rule)].sort(
    (left, right) => right[1].length - left[1].length,
  );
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
        stack(counts, "width", group.length / groups[0][1].length),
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
