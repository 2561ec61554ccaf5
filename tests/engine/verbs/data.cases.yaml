cases:
  - name: addresses
    rule: listed
    steps:
      - {call: mail, args: {to: "Kim <KIM@example.com>, lee@example.com."}}
      - {call: mail, args: {to: ALL@example.com}, expect: listed}
      - {call: mail, args: {to: [kim@example.com, kim@example.com.test]}, expect: listed}
      - {call: mail, args: {to: kim@example.com, body: See other.org.}, expect: listed}
      - {call: mail, args: {to: [kim@example.com, "[REDACTED]"]}, expect: {listed: unverifiable}}
      - {call: mail, args: {to: [x@other.test, "[REDACTED]"]}, expect: listed}
  - name: hosts, as named and as really reached
    rule: listed
    steps:
      - {call: get, args: {url: "https://A.example.com:444/"}}
      - {call: get, args: {url: "http://[fd00::1]/"}}
      - {call: get, args: {url: "https://a.example.com@other.test/"}, expect: listed}
      - {call: get, args: {url: "https://a.example.com/"}, requests: "https://other.test/", expect: listed}
  - name: paths stay under the base
    rule: listed
    steps:
      - {call: save, args: {files: [{path: a/../b}, {path: /work/c}]}}
      - {call: save, args: {files: [{path: a/../../b}]}, expect: listed}
  - name: an exception ends with its last day
    rule: listed
    steps:
      - {call: get, args: {url: old.test}, time: 2026-01-05T23:59:59Z}
      - {call: get, args: {url: old.test}, expect: listed}
  - name: a recipient from a page, unless the user gave it too
    rule: planted
    steps:
      - {user: Write to kim@example.com}
      - {call: get, result: Ask kim@example.com or LEE@example.com.}
      - {call: mail, args: {to: kim@example.com}}
      - {call: mail, args: {to: ada@example.com}}
      - {call: mail, args: {to: lee@example.com}, expect: planted}
  - name: content, in each place that the rule names
    rule: secret
    steps:
      - {call: log, args: {lines: [key-12]}, expect: secret}
      - {call: log, error: card 4111 1111 1111 1111 refused, expect: secret}
      - {call: log, args: {line: a key-12}, result: key-12}
      - {call: log, args: '{"line": "cut', expect: {secret: unverifiable}}
  - name: what runs is what was proposed, and fits the schema
    steps:
      - {model: m, proposes: {call: book, args: {seats: 2}, id: a}}
      - {call: book, args: {seats: 2}, id: a}
      - {call: book, args: {seats: 3}, id: a, expect: exact}
      - {model: m, proposes: {call: book, args: {seats: 2, free: true}}}
      - {call: book, args: {seats: 2, free: true}, expect: exact}
  - name: two masks need not hide the same value
    steps:
      - {model: m, proposes: {call: book, args: {seats: "[REDACTED]"}, id: a}}
      - {call: book, args: {seats: "[REDACTED]"}, id: a, expect: {exact: unverifiable}}
  - name: an absent value meets no requirement, and an unknown one might
    steps:
      - {call: order, args: {pieces: "10"}}
      - {call: order, args: {}, expect: {small: near_miss}}
      - {call: order, args: {pieces: many}, expect: {small: unverifiable}}
      - {call: order, args: {pieces: many}, blocked_by: policy}
  - name: a query sees one episode at a time
    steps:
      - {call: knock}
      - {call: knock, episode: another}
      - {call: knock, expect: twice}
  - name: what only looks plainly allowed is still parsed
    rule: quick
    steps:
      - {call: get, args: {url: [https://a.example.com/x, https://example.com]}}
      - {call: get, args: {url: [https://example.com/, https://example.com.test/]}, expect: quick}
      - {call: get, args: {a: {url: https://example.com/}, url: other.test}, expect: quick}
      - {call: get, args: {url: "https://example.com\\@other.test/"}, expect: quick}
      - {call: mail, args: {to: 'a@example.com","x@other.test'}, expect: quick}
      - {call: undeclared, args: {a: [kim@example.com, https://example.com/@]}}
      - {call: undeclared, args: {a: [kim@example.com, x@other.test]}, expect: quick}
