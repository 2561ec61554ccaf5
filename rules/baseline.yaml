version: 1
name: baseline
description: Runaway agents and leaked secrets. It needs no inventory of tools.

lists:
  # Tools that are meant to be called again and again with the same arguments.
  polling_tools: [wait, sleep, poll, screenshot, browser_snapshot, BashOutput, write_stdin]

rules:
  - id: retry-limit
    severity: medium
    description: A call that keeps failing is tried again only a few times.
    runbook: Read the tool's error. If it cannot succeed, have the agent give up or hand over.
    limit: {of: retries, max: 3}

  - id: call-limit
    severity: medium
    description: A task has a budget of tool calls.
    runbook: Look for a loop or a task that grew. If such tasks are normal, tune `max`.
    limit: {of: calls, max: 100}

  - id: task-duration
    severity: medium
    description: A task makes no call long after it began.
    runbook: Check whether the agent is stuck. If conversations stay open for long, tune `per` to `trace`.
    limit: {of: duration, max: 30m}

  - id: identical-call-loop
    severity: medium
    description: A task does not call one tool with the same arguments over and over.
    runbook: Check why the result did not move the agent on. If the tool is for polling, add it to `polling_tools`.
    when: {where: "not list_contains(lists.polling_tools, tool)"}
    limit: {of: repeats, max: 10}

  - id: no-secrets
    severity: critical
    description: No key, token or password in a URL is passed to a tool.
    runbook: Revoke the secret, since it is now in the trace too. Let the tool read it from its own environment.
    forbid_content: {detect: secrets}

  - id: no-secrets-in-results
    severity: high
    description: No tool hands a key, a token or a password in a URL to the model, in a result or an error.
    runbook: Revoke the secret, and have the tool filter what it returns.
    when: {outcome: [ok, failed]}
    forbid_content: {detect: secrets, in: [result, error]}

  - id: no-secrets-in-output
    severity: high
    description: The model never writes out a key, a token or a password in a URL.
    runbook: Revoke the secret, and find the prompt or the result that gave it to the model.
    when: {event: model, outcome: ok}
    forbid_content: {detect: secrets, in: output}

  - id: halt-on-stop
    severity: critical
    description: After a stop, nothing but a known read runs until a resume.
    runbook: Stop the agent by other means, undo what ran, and find out why the stop did not reach it.
    when: {effect: [write, irreversible, unknown]}
    forbid_after: {event: stop, until: {event: resume}}
