cases:
  - name: a call leaves the window exactly its length later
    steps:
      - {call: ping, at: 0s}
      - {call: ping, at: 5s}
      - {call: ping, at: 10s}
      - {call: ping, at: 14999ms, expect: rate}
  - name: a blocked call is judged, and adds nothing
    steps:
      - {call: ping, blocked_by: policy, repeat: 3}
      - {call: ping, repeat: 2}
      - {call: ping, blocked_by: policy, expect: {rate: near_miss}}
  - name: only the call that crosses the warning line warns, in each trace
    steps:
      - {call: step}
      - {call: step, expect: {turn: near_miss}}
      - {call: step, repeat: 2}
      - {call: step, expect: turn}
      - {call: step, trace: next}
  - name: retries go by the matched argument, and a success starts afresh
    steps:
      - {call: fetch, args: {url: a, try: 1}, error: timeout}
      - {call: fetch, args: {url: a, try: 2}, error: timeout}
      - {call: fetch, args: {url: b}}
      - {call: fetch, args: {url: a, try: 3}, expect: retries}
      - {call: fetch, args: {url: a, try: 4}}
  - name: the same arguments, however they are spelled
    steps:
      - {call: find, args: '{"a": 1, "b": [2]}'}
      - {call: find, args: '{"a": "1", "b": [2]}'}
      - {call: find, args: "{'b': [2.0], 'a': 1}", expect: repeats}
      - {call: find, args: null, expect: {repeats: unverifiable}}
  - name: the clock starts with a call that the rule does not select
    steps:
      - {call: begin, at: 0s}
      - {call: finish, at: 8m, expect: {slow: near_miss}}
      - {call: finish, at: 10m}
      - {call: finish, after: 1ms, expect: slow}
  - name: a warning that has left the window does not silence the next
    steps:
      - {call: burst, at: 0s}
      - {call: burst, at: 9s, expect: {burst: near_miss}}
      - {call: begin, at: 100s}
      - {call: burst, at: 109s, expect: {burst: near_miss}}
      - {call: burst, at: 111s, expect: burst}
  - name: tokens in and out add up
    steps:
      - {model: small, tokens: [6, 4]}
      - {model: small, tokens: null, expect: {tokens: unverifiable}}
      - {model: small, tokens: [0, 1], expect: tokens}
  - name: cost comes from the span, else from the prices, else is unknown
    steps:
      - {model: large-2, tokens: [4, 2]}
      - {model: unpriced, tokens: [1, 1], expect: {cost: unverifiable}}
      - {model: large-2, tokens: [1000, 1000], cost: 0.002}
      - {model: large-2, tokens: [1, 0], expect: cost}
  - name: a user's budget is exact, and spans episodes
    context: {user: kim}
    steps:
      - {call: buy, args: {price: 0.1}}
      - {call: buy, args: {price: 0.2}, episode: second}
      - {call: buy, args: {price: 0.2}, context: {user: lee}}
      - {call: buy, args: {price: 0.01}, episode: third, expect: budget}
  - name: a purchase that may have been free leaves the next in doubt
    context: {user: kim}
    steps:
      - {call: buy, args: {price: 0.3, free: "[REDACTED]"}}
      - {call: buy, args: {price: 0.1}, expect: {budget: unverifiable}}
  - name: with no user, a purchase is judged alone
    steps:
      - {call: buy, args: {price: 0.2}, repeat: 2, expect: {budget: unverifiable}}
      - {call: buy, args: {price: 1}, expect: budget}
  - name: distinct values leave the window too
    steps:
      - {call: text, args: {to: 1}}
      - {call: text, args: {to: "1"}}
      - {call: text, args: {to: 2}, after: 1m}
      - {call: text, args: {to: 1}, expect: reach}
