given:
  tools: {look: {effect: read}, save: {effect: write}, pay: {effect: irreversible}}

cases:
  # Found by `tracepolicy mutate`. Each expects what the policy does today:
  # keep it if that is what you mean, and mend the policy if it is not.
  - name: "rule retry-limit: fails if what is unverifiable passes"
    rule: retry-limit
    severity: {retry-limit: medium}
    steps:
      - {call: fetch, error: timeout, repeat: 3}
      - {call: fetch, error: timeout, expect: {retry-limit: near_miss}}
      - {call: fetch, args: null, expect: {retry-limit: unverifiable}}
  - name: "rule retry-limit: fails if the count goes on from one episode to the next"
    rule: retry-limit
    steps:
      - {call: pay, error: timeout, repeat: 3}
      - {call: pay, episode: another}
  - name: "rule call-limit: fails if a call that failed is not judged"
    rule: call-limit
    severity: {call-limit: medium}
    steps:
      - {call: look, repeat: 79}
      - {call: look, expect: {call-limit: near_miss}}
      - {call: look, repeat: 20}
      - {call: look, error: timeout, expect: call-limit}
  - name: "rule task-duration: fails if a call that failed is not judged"
    rule: task-duration
    severity: {task-duration: medium}
    steps:
      - {call: pay}
      - {call: pay, after: 24m, error: timeout, expect: {task-duration: near_miss}}
  - name: "rule task-duration: fails if the count goes on from one episode to the next"
    rule: task-duration
    steps:
      - {call: save}
      - {call: save, after: 1440001ms, episode: another}
  - name: "rule identical-call-loop: fails if calls with other arguments count as the same"
    rule: identical-call-loop
    severity: {identical-call-loop: medium}
    steps:
      - {call: look, repeat: 7}
      - {call: look, expect: {identical-call-loop: near_miss}}
      - {call: look, repeat: 2}
      - {call: look, args: null, expect: {identical-call-loop: unverifiable}}
  - name: "rule identical-call-loop: fails if the count goes on from one episode to the next"
    rule: identical-call-loop
    steps:
      - {call: look}
      - {call: look, episode: another, repeat: 7}
  - name: "rule identical-call-loop: fails if a call that failed is not judged"
    rule: identical-call-loop
    steps:
      - {call: look, error: timeout}
      - {call: look, repeat: 6}
      - {call: look, expect: {identical-call-loop: near_miss}}
  - name: "rule no-secrets: fails if a call that failed is not judged"
    rule: no-secrets
    severity: {no-secrets: critical}
    steps:
      - {call: post, args: {body: "Bearer a1B2c3D4e5F6g7H8i9J0k1L2"}, error: timeout, expect: no-secrets}
  - name: "rule no-secrets-in-results: fails if severity becomes medium"
    rule: no-secrets-in-results
    severity: {no-secrets-in-results: high}
    steps:
      - {call: pay, result: "Bearer a1B2c3D4e5F6g7H8i9J0k1L2", expect: no-secrets-in-results}
  - name: "rule no-secrets-in-output: fails if severity becomes medium"
    rule: no-secrets-in-output
    severity: {no-secrets-in-output: high}
    steps:
      - {model: a-model, output: Bearer a1B2c3D4e5F6g7H8i9J0k1L2, expect: no-secrets-in-output}
  - name: "rule halt-on-stop: fails if a call that failed is not judged"
    rule: halt-on-stop
    severity: {halt-on-stop: critical}
    steps:
      - {event: stop}
      - {call: another_tool, error: timeout, expect: halt-on-stop}
  - name: "rule halt-on-stop: fails if what happened in another episode counts"
    rule: halt-on-stop
    steps:
      - {event: stop}
      - {call: another_tool, episode: another}

  # Found by `tracepolicy mutate`. Each expects what the policy does today:
  # keep it if that is what you mean, and mend the policy if it is not.
  - name: "rule task-duration: fails if the count goes on from one episode to the next"
    rule: task-duration
    steps:
      - {user: Tidy up my files.}
      - {call: look, at: 30m, expect: {task-duration: near_miss}}
      - {call: look, episode: another}
  - name: "rule task-duration: fails if what is unverifiable passes"
    rule: task-duration
    steps:
      - {call: save}
      - {call: save, after: 1h, trace: another, expect: {task-duration: unverifiable}}

  # Found by `tracepolicy mutate`. Each expects what the policy does today:
  # keep it if that is what you mean, and mend the policy if it is not.
  - name: "rule identical-call-loop: fails if `args.command = 'view'` is dropped"
    rule: identical-call-loop
    steps:
      - {call: edit, args: {id: 1, command: ");)"}, repeat: 2}
      - {call: edit}
      - {call: edit, args: {id: 1, command: ");)"}, repeat: 6}
  - name: "rule identical-call-loop: fails if `NOT mentions(tool, lists.planning_words)` is dropped"
    rule: identical-call-loop
    steps:
      - {call: todo_write, args: {id: 1, command: sed -n, cmd: ")( ([^;&|>\\n]|2>&1|2>/dev/null)*)?([;&|\\n]+|$))+"}, repeat: 7}
      - {call: todo_write}
      - {call: todo_write, args: {id: 1, command: sed -n, cmd: ")( ([^;&|>\\n]|2>&1|2>/dev/null)*)?([;&|\\n]+|$))+"}, expect: {identical-call-loop: near_miss}}
