site_name: tracepolicy
site_description: Judge AI agents' OpenTelemetry traces against declarative policies.

theme:
  name: mkdocs
  color_mode: auto
  nav_style: dark
  navigation_depth: 3
  highlightjs: false  # it would be loaded from a CDN

markdown_extensions:
  - pymdownx.superfences
  - toc:
      # GitHub makes the same anchors, so a link works both there and on the site.
      slugify: !!python/object/apply:pymdownx.slugs.slugify {kwds: {case: lower}}

# Any of these fails the build.
strict: true
validation:
  omitted_files: warn
  absolute_links: warn
  unrecognized_links: warn
  anchors: warn

nav:
  - Start: [index.md, install.md, upgrading.md]
  - Guides: [guides/developer.md, guides/release.md, guides/platform.md, guides/on-call.md, guides/auditor.md]
  - Policies: [authoring.md, policy.md, packs.md, assess.md, replay.md]
  - Audits: [inputs.md, frameworks.md, coding-agents.md, reports.md, rates.md]
  - Agents: [sdk.md, guard.md, adapters.md, proxy.md, challenges.md, gates.md]
  - Sidecar: [sidecar.md, teams.md, console.md, triggers.md, targets.md, store.md, security.md, deployment.md]
  - Reference: [commands.md, metrics.md, api.md, limits.md, performance.md, detection.md, architecture.md]
