version: 1
tools:
  wipe: {effect: irreversible}
rules:
  - id: tested
    when: {tool: release}
    require_before: {tool: test, same: {args.build: args.id}, within: 1h, until: {tool: patch}}
  - id: in-stock
    when: {tool: sell}
    require_before: {tool: count, such_that: other.result.left >= args.pieces}
  - id: frozen
    when: {tool: edit}
    forbid_after: {event: stop, until: {event: resume}}
  - id: refused
    when: {tool: insist}
    forbid_after: {event: approval, effect: irreversible}
  - id: unlocked
    when: {tool: lock}
    require_after: {tool: unlock, same: [args.name], within: 10s}
  - id: asked
    when: {tool: tidy, after: {tool: browse}, unless_after: {event: message, where: text like '%tidy%'}}
    forbid: true
