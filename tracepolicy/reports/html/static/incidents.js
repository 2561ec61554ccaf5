// This script shows the charts and the incidents. Their filters are kept in the address, so a view can be shared.

const PAGE_SIZE = 10;
const MOST_PRINTED = 10_000;
const FILTERS = ["search", "verdict", "severity", "rule", "tool", "service"];

function matcher(state, except) {
  const exact = FILTERS.filter((name) => name !== "search" && name !== except && state[name]);
  const words = state.search.toLowerCase().split(/\s+/).filter(Boolean);
  const textOf = (finding) =>
    (finding.searched ??= [
      finding.message,
      finding.rule,
      finding.episode,
      finding.service,
      finding.id,
      finding.trace_id,
      finding.span_id,
      ...finding.evidence,
    ]
      .join("\n")
      .toLowerCase());
  return (finding) =>
    exact.every((name) => finding[name] === state[name]) && words.every((word) => textOf(finding).includes(word));
}

const incidentKey = (finding) => `${finding.policy}\n${finding.rule}\n${finding.episode}`;

/** Findings come worst first, so incidents do too, and each is led by its worst. */
function incidentsOf(findings, order) {
  const incidents = [...groupBy(findings, incidentKey).values()];
  if (order !== "newest") return incidents;
  const latest = new Map(
    incidents.map((own) => [own, own.reduce((most, each) => Math.max(most, each.time), -Infinity)]),
  );
  return incidents.sort((left, right) => latest.get(right) - latest.get(left));
}

function incidentRow(report, findings) {
  const [worst] = findings;
  return el(
    "li",
    el(
      "a.incident",
      { href: report.linkTo(worst.episode, worst.id) },
      el("span.status", verdictPill(worst.verdict)),
      el(
        "span.title",
        el("strong", worst.rule),
        tag(report.names_policies && worst.policy),
        tag(worst.severity),
        tag(worst.shadow && "shadow"),
        findings.length > 1 && el("span.faint", counted(findings.length, "finding")),
      ),
      el("span.message", worst.message),
      el("span.where", el("span", stamp(worst.time)), el("span.episode-id", shortId(worst.episode))),
    ),
  );
}

function filterControls(report, change) {
  const present = (name) => [...new Set(report.findings.map((finding) => finding[name]))].filter(Boolean).sort();
  const select = (name, label, options) =>
    el(
      "select",
      { name, "aria-label": label, onchange: (event) => change({ [name]: event.target.value }) },
      options.map(([value, text]) => el("option", { value }, text)),
    );
  const filter = (name, plural, values, words = {}) =>
    select(name, `Filter by ${name}`, [
      ["", `All ${plural}`],
      ...values.map((value) => [value, Object.hasOwn(words, value) ? words[value] : value]),
    ]);
  return el(
    "div.filters",
    { role: "search" },
    el("input", {
      type: "search",
      name: "search",
      placeholder: "Search calls, episodes and ids",
      "aria-label": "Search incidents",
      "aria-keyshortcuts": "/",
      oninput: (event) => change({ search: event.target.value }),
    }),
    filter("verdict", "verdicts", Object.keys(VERDICTS), VERDICTS),
    filter("severity", "severities", SEVERITIES),
    filter("rule", "rules", present("rule")),
    filter("tool", "tools", present("tool")),
    filter("service", "services", present("service")),
    select("order", "Order", [
      ["", "Worst first"],
      ["newest", "Newest first"],
    ]),
  );
}

/** An address may hold a value that no finding has. The control still shows it, or the list would be empty for no reason. */
function showValue(control, value) {
  if (control.value === value) return;
  if (control.options && control.name !== "order" && ![...control.options].some((option) => option.value === value))
    control.append(el("option", { value }, value));
  control.value = value;
}

const filtersInWords = (state) =>
  FILTERS.filter((name) => state[name])
    .map((name) => `${name} “${name === "verdict" ? state.verdict.replace("_", " ") : state[name]}”`)
    .join(", ");

/** Builds the view in `root`, and returns the function that shows it for an address's parameters. */
function incidentsView(report, root) {
  const state = Object.fromEntries([...FILTERS, "order", "page"].map((name) => [name, ""]));
  const hasTime = (finding) => finding.time != null;
  const axis = report.findings.some(hasTime) && timeAxis(report.findings.filter(hasTime), report.period);
  const [overTime, byRule, list, position] = [el("section.card"), el("section.card"), el("ol.incidents"), el("span")];
  const count = el("small", { role: "status" });
  const heading = el("h2", { tabindex: "-1" }, "Incidents", count);
  const controls = filterControls(report, change);
  const pageButton = (text, by) => el("button", { onclick: () => turn(by) }, text);
  const [previous, next] = [pageButton("Previous", -1), pageButton("Next", 1)];
  const pager = el("nav.pager", { "aria-label": "Pages of incidents" }, position, previous, next);
  const [chosen, leftOut] = [el("p.notice.chosen"), el("p.notice")];
  let page = 1;
  fill(root, chosen, el("div.charts", overTime, byRule), el("section.card", heading, controls, leftOut, list, pager));
  paper.redraws.set("incidents", () => root.checkVisibility() && draw());

  function change(changes) {
    Object.assign(state, { page: "" }, changes);
    history.replaceState(null, "", `#${new URLSearchParams(Object.entries(state).filter(([, value]) => value))}`);
    draw();
  }

  function turn(by) {
    change({ page: String(page + by) });
    heading.focus();
  }

  function chooseRule(rule) {
    const pressed = document.activeElement.dataset.rule;
    change({ rule });
    [...byRule.querySelectorAll("button")].find((button) => button.dataset.rule === pressed)?.focus();
  }

  function clear() {
    change(Object.fromEntries(FILTERS.map((name) => [name, ""])));
    heading.focus();
  }

  function draw() {
    const ofAnyRule = report.findings.filter(matcher(state, "rule"));
    const findings = state.rule ? ofAnyRule.filter((finding) => finding.rule === state.rule) : ofAnyRule;
    const incidents = incidentsOf(findings, state.order);
    const pages = Math.max(Math.ceil(incidents.length / PAGE_SIZE), 1);
    page = Math.min(Math.max(parseInt(state.page, 10) || 1, 1), pages);
    const [from, to] = paper.isInUse ? [0, MOST_PRINTED] : [(page - 1) * PAGE_SIZE, page * PAGE_SIZE];
    const rows = incidents.slice(from, to).map((own) => incidentRow(report, own));
    for (const control of controls.children) showValue(control, state[control.name]);
    const filters = filtersInWords(state);
    fill(chosen, `The charts and the incidents are filtered by ${filters}.`).hidden = !(paper.isInUse && filters);
    fill(leftOut, `Only the first ${number(MOST_PRINTED)} are printed. Narrow the filter for the others.`);
    leftOut.hidden = !paper.isInUse || incidents.length <= MOST_PRINTED;
    fill(overTime, axis ? timeChart(findings.filter(hasTime), axis) : el("p.faint", "No times were recorded."));
    fill(byRule, ruleChart(ofAnyRule, state.rule, chooseRule));
    fill(count, `${counted(incidents.length, "incident")}, ${counted(findings.length, "finding")}`);
    fill(
      list,
      rows.length
        ? rows
        : el("li.empty", "No incident matches. ", el("button", { onclick: clear }, "Clear the filters")),
    );
    fill(position, `Page ${number(page)} of ${number(pages)}`);
    [pager.hidden, previous.disabled, next.disabled] = [pages === 1 || paper.isInUse, page === 1, page === pages];
  }

  return (parameters) => {
    const wanted = Object.keys(state).map((name) => [name, parameters.get(name) ?? ""]);
    // Coming back from an episode, the list is left as it was, with the link that had the focus.
    if (list.childElementCount && wanted.every(([name, value]) => state[name] === value)) return;
    Object.assign(state, Object.fromEntries(wanted));
    draw();
  };
}
