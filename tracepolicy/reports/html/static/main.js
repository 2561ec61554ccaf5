// This script chooses the view from the address, and handles the keyboard.

// Until the view is ready the page says that it is loading. If it never will be, the plain list takes its place.
addEventListener("error", () => document.body.classList.add("failed"));

const report = await loadReport();
const [overview, explorer, episodeRoot] = ["overview", "explorer", "episode"].map((id) => document.getElementById(id));
const showIncidents = explorer && report.findings.length > 0 && incidentsView(report, explorer);
const left = { focus: null, scroll: 0 }; // the overview, as it was left for an episode

/** An episode's address is that of the list which it was opened from, with two more parameters. */
function wayBack() {
  const parameters = new URLSearchParams(location.hash.slice(1));
  for (const name of ["episode", "finding"]) parameters.delete(name);
  return `#${parameters}`;
}

async function showEpisode(episode, finding) {
  const address = location.href;
  const view = await episodeView(report, episode, finding);
  if (address !== location.href) return;
  if (overview && !overview.hidden) {
    Object.assign(left, { focus: document.activeElement, scroll: scrollY });
    overview.hidden = true;
  }
  fill(episodeRoot, overview && el("a.back", { href: wayBack() }, "Back to the report"), view).hidden = false;
  episodeRoot.querySelector("h1").focus({ preventScroll: true });
  scrollTo(0, 0);
}

function showOverview(parameters) {
  if (showIncidents) showIncidents(parameters);
  if (!overview.hidden) return;
  [overview.hidden, episodeRoot.hidden] = [false, true];
  left.focus?.focus({ preventScroll: true });
  scrollTo(0, left.scroll);
}

async function route() {
  const parameters = new URLSearchParams(location.hash.slice(1));
  if (!overview) await showEpisode(report.episode, report.finding);
  else if (parameters.has("episode")) await showEpisode(parameters.get("episode"), parameters.get("finding"));
  else showOverview(parameters);
}

addEventListener("hashchange", route);

// The tables' links to episodes were written before any filter was chosen. They get it before they are followed.
for (const action of ["click", "pointerdown"]) {
  overview?.addEventListener(action, (event) => {
    const link = event.target.closest("a[href^='#']");
    const place = new URLSearchParams(link?.hash.slice(1));
    if (place.has("episode")) link.href = report.linkTo(place.get("episode"), place.get("finding"));
  });
}

// A link to a section would replace the filters in the address.
document.querySelector(".contents")?.addEventListener("click", (event) => {
  const heading = event.target.hash && document.querySelector(`[id="${event.target.hash.slice(1)}"] h2`);
  if (!heading) return;
  event.preventDefault();
  heading.tabIndex = -1;
  heading.focus({ preventScroll: true });
  heading.parentElement.scrollIntoView();
});

addEventListener("keydown", (event) => {
  if (!overview || event.target.matches("input, select") || event.ctrlKey || event.metaKey || event.altKey) return;
  if (event.key === "Escape" && overview.hidden) location.hash = wayBack();
  if (event.key === "/" && showIncidents && !overview.hidden) {
    event.preventDefault();
    overview.querySelector("input[type=search]").focus();
  }
});

await route();
for (const standIn of document.querySelectorAll(".loading, #without-script")) standIn.remove();
document.body.dataset.ready = "true";
