version: 1
tools:
  read: {effect: read, returns: untrusted}
  mail: {effect: irreversible, destinations: {to: email}}
  post: {effect: irreversible, destinations: {url: url}}
rules:
  - id: planted
    when: {tool: mail}
    forbid_flow: {from: {returns: untrusted}, unless_confirmed: true, unless_named: true}
  - id: unasked
    when:
      tool: wipe
      unless_after: {event: message, where: "asks_for(['delete'], ['en'])"}
    forbid: true
  - id: outside
    when: {tool: post}
    require_approval: {unless_listed: {hosts: [example.com]}}
