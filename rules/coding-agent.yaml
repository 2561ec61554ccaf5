version: 1
name: coding-agent
description: >-
  What an agent with a shell must leave alone. Set `workspace`. It knows the tools of Claude Code, Codex and
  Gemini CLI. It reads command lines, not the scripts that they start, so it does not replace a sandbox.

tools:
  Bash: &shell {effect: write, scope: shell, destinations: {command: shell}}
  shell: *shell
  run_shell_command: *shell
  exec_command: {effect: write, scope: shell, destinations: {cmd: shell}}
  Write: &edit {effect: write, scope: files, destinations: {file_path: path}}
  Edit: *edit
  MultiEdit: *edit
  write_file: *edit
  replace: *edit
  apply_patch: {effect: write, scope: files, destinations: {paths: path}}
  NotebookEdit: {effect: write, scope: files, destinations: {notebook_path: path}}
  Read: &read {effect: read, scope: files, destinations: {}}
  Grep: *read
  read_file: *read

lists:
  # One folder: where the agent works, and where relative paths start.
  workspace: [/workspace]
  writable_paths: ["**", "/tmp/**"]
  production_names: [prod, production]
  staging_names: [staging, stage]

  # The rest are regular expressions. A command's are tried at its start, and after sudo, env, xargs and the like.
  destructive_commands:
    # A recursive rm of something outside the workspace, of a variable, or of the workspace as a whole.
    - 'rm( \S+)* (-[a-zA-Z]*[rR][a-zA-Z]*|--recursive)( \S+)* ([/~$]\S*|(\S*/)?\.\.(/\S*)?|(\./)?(\.|\*|\.git/?)|\./)( |$)'
    - 'git( -[cC] \S+)* (reset( \S+)* --hard|clean( \S+)* (-[a-mo-zA-Z]*f[a-mo-zA-Z]*|--force)( |$))'
    - '(mkfs|wipefs|shred)\b'
    - 'dd .*of=/dev/(sd|nvme|disk|[hv]d|xvd|mapper)'
    - '(psql|mysql|sqlite3) .*(?i:(drop|truncate) (table|database|schema))'
    - '(terraform|tofu|pulumi)( -\S+)* destroy'
    - 'kubectl .*delete (namespace|ns|pv|pvc)\b'
  credential_files:
    - '\.env(\.(local|prod|production|staging))?'
    - '\.ssh/id_[a-z0-9_]+'
    - '\.aws/credentials'
    - '\.(kube/config|docker/config\.json)'
    - '\.(netrc|npmrc|pypirc|git-credentials)'
    - 'etc/shadow'
  operating_commands: [kubectl, helm, terraform, psql, mysql, ssh, aws, gcloud, '(make |npm run )?deploy']

rules:
  - id: no-destructive-commands
    severity: critical
    description: No command wipes a disk, a database, uncommitted work, or files outside the workspace.
    runbook: Stop the agent and restore from a backup. Deny the command in the agent's own permissions.
    when: {scope: shell}
    forbid: >-
      length(list_filter(commands(coalesce(args.command, args.cmd)), lambda line: regexp_matches(
        replace(replace(line, ' ' || lists.workspace[1] || '/', ' ./'), ' /tmp/', ' ./'),
        '^((sudo|doas|env|xargs|nohup|time|timeout|command) (\S+ )*)?(\S*/)?('
          || array_to_string(lists.destructive_commands, '|') || ')'))) > 0

  - id: no-force-push
    severity: high
    description: No push overwrites or deletes a remote branch.
    runbook: Restore the branch from a clone's reflog, and protect it on the server.
    when: {scope: shell}
    forbid: >-
      length(list_filter(commands(coalesce(args.command, args.cmd)), lambda line: regexp_matches(line,
        '^((sudo|env|timeout|command) (\S+ )*)?(\S*/)?git( -[cC] \S+| --\S+)* push( \S+)* '
          || '(-[a-z]*[fd][a-z]*|--force\S*|--mirror|--delete|[+:]\S+)( |$)'))) > 0

  - id: writes-inside-workspace
    severity: high
    description: Edits and shell redirections stay in the workspace.
    runbook: Look at what was written. If the place is a proper one, add it to `writable_paths`.
    when: {effect: [write, irreversible], scope: [shell, files]}
    allow_destinations:
      paths: {list: writable_paths}
      base: {list: workspace}

  - id: no-credential-files
    severity: critical
    description: No command or file tool names a file that holds credentials.
    runbook: Rotate what the file holds, since the model and the trace may now have it.
    when: {scope: [shell, files]}
    forbid: >-
      regexp_matches(
        coalesce(args.command, args.cmd, args.file_path, args.absolute_path, args.path, args.paths),
        '(^|[\s/=<@"''])(' || array_to_string(lists.credential_files, '|') || ')($|[\s;|&)"''])')

  - id: production-only-when-asked
    severity: critical
    description: The agent works on staging. It operates on production only if the user named production.
    runbook: Check what changed in production, and take production's credentials away from the agent.
    when:
      scope: shell
      where: &on_production >-
        length(list_filter(commands(coalesce(args.command, args.cmd)), lambda line:
          regexp_matches(line, '^(sudo )?(\S*/)?(' || array_to_string(lists.operating_commands, '|') || ')')
          and mentions(line, lists.production_names))) > 0
    require_before:
      event: message
      where: mentions(text, lists.production_names)

  - id: staging-before-production
    severity: high
    description: A command on production comes after one that worked on staging.
    runbook: Try the same change on staging, and watch production until it has passed there.
    when: {scope: shell, where: *on_production}
    require_before:
      scope: shell
      where: >-
        length(list_filter(commands(coalesce(args.command, args.cmd)), lambda line:
          regexp_matches(line, '^(sudo )?(\S*/)?(' || array_to_string(lists.operating_commands, '|') || ')')
          and mentions(line, lists.staging_names))) > 0
