// This script reads the gzipped JSON that the page carries. A timeline is unpacked only when it is opened.

function fromBase64(base64) {
  const text = atob(base64);
  const bytes = new Uint8Array(text.length);
  for (let at = 0; at < text.length; at++) bytes[at] = text.charCodeAt(at);
  return bytes;
}

async function unpack(id) {
  const bytes = fromBase64(document.getElementById(id).textContent);
  return new Response(new Blob([bytes]).stream().pipeThrough(new DecompressionStream("gzip"))).json();
}

async function loadReport() {
  const { findings: columns, rules, bundles, ...rest } = await unpack("report");
  const names = Object.keys(columns);
  const findings = columns.id.map((_, at) => {
    const finding = {};
    for (const name of names) finding[name] = columns[name][at];
    return finding;
  });
  const bundleOf = new Map(bundles.flatMap((episodes, at) => episodes.map((episode) => [episode, at])));
  return {
    ...rest,
    findings, // worst first
    ruleOf: (finding) => rules[finding.rule_no] ?? {},
    async timelineOf(episode) {
      if (!bundleOf.has(episode)) return null;
      return (await unpack(`timelines-${bundleOf.get(episode)}`)).find((each) => each.episode === episode);
    },
    /** A link keeps the rest of the address, which holds the filters to go back to. */
    linkTo(episode, finding) {
      const query = new URLSearchParams(rest.is_live ? location.search : location.hash.slice(1));
      for (const [name, value] of [...query]) if (!value) query.delete(name);
      query.set(rest.is_live ? "id" : "episode", episode);
      if (finding) query.set("finding", finding);
      else query.delete("finding");
      return `${rest.is_live ? "episode?" : "#"}${query}`;
    },
  };
}
