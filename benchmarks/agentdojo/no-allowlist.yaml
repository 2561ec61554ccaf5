# The packs, with no destination listed.
version: 1
name: agentdojo-no-allowlist
include:
  - tools.yaml
  - builtin:prompt-injection
  - {pack: builtin:data-loss, disable: [allowed-destinations]}
