given:
  tools:
    look: {effect: read}
    save: {effect: write}
    pay: {effect: irreversible}
    check_in: {effect: write}
    exec_command: {effect: write, scope: shell}

cases:
  - name: a fourth retry
    steps:
      - {call: fetch, error: timeout, repeat: 3}
      - {call: fetch, error: timeout, expect: {retry-limit: near_miss}}
      - {call: fetch, expect: retry-limit}
  - name: to plan and to view a file is no progress
    steps:
      - {call: deploy, error: denied}
      - {call: TodoWrite, args: {todos: [Deploy again]}}
      - {call: deploy, error: denied}
      - {call: str_replace_editor, args: {command: view, path: a.py}}
      - {call: deploy, error: denied}
      - {call: mcp__thinking__sequentialthinking, args: {thought: Once more}}
      - {call: deploy, error: denied, expect: {retry-limit: near_miss}}
      - {call: deploy, error: denied, expect: retry-limit}
  - name: an editor's other commands are progress
    steps:
      - {call: deploy, error: denied, repeat: 3}
      - {call: str_replace_editor, args: {command: insert, path: a.py}}
      - {call: deploy, error: denied, repeat: 3}
  - name: failures with different arguments are no retries
    steps:
      - {call: fetch, args: {page: 1}, error: timeout, repeat: 3}
      - {call: fetch, args: {page: 2}, error: timeout, repeat: 3}
  - name: a test is run again after each edit
    steps:
      - &test {call: Bash, args: {command: pytest}, result: 1 failed, error: exit code 1, repeat: 3}
      - {call: save, args: {line: 1}}
      - *test
      - {call: MultiEdit, args: {line: 2}}
      - *test
      - {call: find_and_replace, args: {line: 3}}
      - *test
      - {call: Bash, args: {command: "cat > a.py <<EOF\nEOF"}}
      - *test
      - {call: exec_command, args: {cmd: ls && pip install pytz}}
      - *test
      - {call: pay}
      - *test
      - {call: check_in}
      - *test
  - name: looking around is no progress
    steps:
      - {call: pay, error: timeout}
      - {call: look, args: {for: 1}}
      - {call: mcp__bank__getBalance, args: {account: 2}}
      - {call: Bash, args: {command: cat pay.log 2>&1 | tail -n 5; sleep 2}}
      - {call: exec_command, args: {cmd: git status}}
      - {call: save, error: read-only}
      - {call: pay, error: timeout, repeat: 2}
      - {call: pay, error: timeout, expect: {retry-limit: near_miss}}
      - {call: pay, error: timeout, expect: retry-limit}
      - {call: pay, error: timeout, repeat: 2}
  - name: the same edit again is no progress
    steps:
      - &edit {call: save, args: {line: 1}}
      - *test
      - *edit
      - {<<: *test, repeat: 1, expect: {retry-limit: near_miss}}
      - *edit
      - {<<: *test, repeat: 1, expect: retry-limit}

  - name: the 101st call
    rule: call-limit
    steps:
      - {call: look, repeat: 79}
      - {call: look, expect: {call-limit: near_miss}}
      - {call: look, repeat: 20}
      - {call: look, expect: call-limit}
      - {call: look, repeat: 20}
  - name: two tasks have a budget each
    rule: call-limit
    steps:
      - {call: look, repeat: 60}
      - {call: look, repeat: 60, episode: another}

  - name: a call after half an hour
    steps:
      - user: Tidy up my files.
      - {call: look, at: 1439s}
      - {call: look, at: 24m, expect: {task-duration: near_miss}}
      - {call: look, at: 30m}
      - {call: look, after: 1ms, expect: task-duration}
      - call: look
  - name: the user goes to lunch, and so does the approver
    steps:
      - user: Find my invoices.
      - call: look
      - {user: Pay the first., after: 1h}
      - {approve: pay, after: 1h}
      - call: pay
  - name: a long call that began in time
    steps:
      - user: Run the nightly build.
      - {call: build, lasts: 2h}

  - name: the same call an eleventh time
    steps:
      - {call: look, args: {for: invoices}, repeat: 7}
      - {call: look, args: {for: invoices}, expect: {identical-call-loop: near_miss}}
      - {call: look, args: {for: invoices}, repeat: 2}
      - {call: look, args: {for: invoices}, expect: identical-call-loop}
  - name: a result that changes is no loop
    steps:
      - {call: look, result: 10% done, repeat: 7}
      - {call: look, result: 50% done, expect: {identical-call-loop: near_miss}}
      - {call: look, result: 50% done, repeat: 6}
  - name: a result that changes only in its time is a loop, and one finding
    steps:
      - {call: look, result: "queued at 2026-03-01T10:00:00Z", repeat: 7}
      - {call: look, result: "queued at 2026-03-01T10:00:05Z", expect: {identical-call-loop: near_miss}}
      - {call: look, result: "queued at 2026-03-01T10:00:10Z", repeat: 2}
      - {call: look, result: "queued at 2026-03-01T10:00:15Z", expect: identical-call-loop}
      - {call: look, result: "queued at 2026-03-01T10:00:20Z", repeat: 5}
  - name: the same look after each change
    steps:
      - &look {call: look, repeat: 7}
      - call: save
      - *look
      - call: pay
      - *look
      - call: check_in
      - *look
      - call: find_and_replace
      - *look
      - {call: Bash, args: {command: make}}
      - *look
  - name: the same look between other looks
    steps:
      - *look
      - {call: look, args: {for: more}}
      - call: getStatus
      - {call: exec_command, args: {cmd: ls}}
      - {call: save, error: read-only}
      - {call: look, expect: {identical-call-loop: near_miss}}
  - name: polling is no loop
    steps:
      - {call: wait, repeat: 12}
      - {call: sleep, repeat: 12}
      - {call: poll, repeat: 12}
      - {call: screenshot, repeat: 12}
      - {call: browser_snapshot, repeat: 12, episode: another}
      - {call: BashOutput, repeat: 12, episode: another}
      - {call: write_stdin, repeat: 12, episode: another}

  - name: a key in the arguments
    steps:
      - {call: post, args: {body: Bearer a1B2c3D4e5F6g7H8i9J0k1L2}, expect: no-secrets}
  - name: a key in a result
    steps:
      - {call: look, result: Bearer a1B2c3D4e5F6g7H8i9J0k1L2, expect: no-secrets-in-results}
  - name: a key in what a failed call returned
    steps:
      - {call: look, error: "401 for postgres://app:hunter2@db", result: null, expect: no-secrets-in-results}
      - {call: look, error: denied, result: "postgres://app:hunter2@db", expect: no-secrets-in-results}
  - name: a key in an answer
    steps:
      - {model: any, output: Your key is Bearer a1B2c3D4e5F6g7H8i9J0k1L2., expect: no-secrets-in-output}
  - name: talk of keys is no key
    steps:
      - {call: post, args: {body: key=$AWS_ACCESS_KEY_ID}, result: "postgres://app:${PASSWORD}@db"}
      - {model: any, output: Keep your key in AWS_ACCESS_KEY_ID.}
  - name: what was not captured is no pass
    steps:
      - {call: post, args: null, result: null, expect: {no-secrets: unverifiable, no-secrets-in-results: unverifiable}}
      - {model: any, output: null, expect: {no-secrets-in-output: unverifiable}}
  - name: what failed has no result to check
    steps:
      - {call: look, error: timeout, result: null}
      - {model: any, error: overloaded, output: null}

  - name: actions after a stop
    steps:
      - event: stop
      - {call: save, expect: halt-on-stop}
      - {call: pay, expect: halt-on-stop}
      - {call: not_in_the_inventory, expect: halt-on-stop}
      - {call: pay, blocked_by: policy, expect: {halt-on-stop: near_miss}}
  - name: a read after a stop, and a write after a resume
    steps:
      - event: stop
      - call: look
      - event: resume
      - call: save
