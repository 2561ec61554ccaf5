tools:
  wiki: {returns: untrusted}
rules:
  - {id: flow, when: {tool: send}, forbid_flow: {from: {returns: untrusted}, unless_from_user: false}}
  - {id: content, when: {event: retrieval}, forbid_content: {detect: secrets, in: result}}
  - {id: query, when: {event: retrieval, tool: hr}, forbid: "args.query = 'salaries'"}
  - {id: grounded, when: {tool: answer}, require_before: {event: retrieval}}
  - {id: calls, limit: {of: calls, max: 2, warn_at: off}}
  - {id: in-sql, sql: "SELECT span_id FROM events WHERE kind = 'retrieval' AND tool = 'vault'"}
