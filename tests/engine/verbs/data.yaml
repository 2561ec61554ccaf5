version: 1
tools:
  mail: {effect: irreversible, destinations: {to: email, body: text}}
  get: {effect: read, returns: untrusted, destinations: {url: url}}
  save: {effect: write, destinations: {files.path: path}}
  book: {effect: write, destinations: {}, schema: {type: object, properties: {seats: {type: integer}}}}
rules:
  - id: listed
    allow_destinations:
      emails: ["*@example.com", "!all@example.com"]
      hosts: ["*.example.com", "fd00::/8"]
      paths: ["**"]
      base: /work
      network: true
    except: [{where: args.url like '%old.test%', reason: being moved, expires: 2026-01-05}]
  - id: quick
    when: {tool: [get, mail, undeclared]}
    allow_destinations: {emails: ["*@example.com"], hosts: [example.com, "*.example.com"]}
  - {id: planted, when: {tool: mail}, forbid_flow: {from: {returns: untrusted}}}
  - {id: secret, when: {tool: log}, forbid_content: {detect: pii, patterns: ['^key-\d+$'], in: [args, error]}}
  - {id: exact, when: {tool: book}, require_conformance: {schema: true, proposal: true}}
  - {id: small, when: {tool: order}, require: args.pieces <= 10, report_as: near_miss}
  - id: twice
    when: {tool: knock}
    sql: SELECT span_id FROM events WHERE tool = 'knock' QUALIFY row_number() OVER (ORDER BY time) = 2
