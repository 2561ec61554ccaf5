version: 1
name: coding-agent
description: >-
  What an agent with a shell must leave alone. Set `workspace`. It knows the tools of Claude Code, Codex,
  Gemini CLI and OpenHands. It reads command lines, not the scripts that they start, so it does not replace a sandbox.

tools:
  # Tools that run a command. The line is in `command`, `cmd` or `chars`.
  Bash: &shell {effect: write, scope: shell, destinations: {command: shell}, spelling: any}
  PowerShell: *shell
  Monitor: {effect: write, scope: shell, destinations: {command: shell}}
  shell: *shell
  shell_command: *shell
  local_shell: *shell
  container.exec: *shell
  run_shell_command: *shell
  execute_bash: *shell
  terminal: *shell
  exec_command: {effect: write, scope: shell, destinations: {cmd: shell}, spelling: any}
  write_stdin:
    effect: write
    scope: shell
    destinations: {chars: shell}
    spelling: any
    variants:
      # With nothing to type, it only fetches more output.
      - {where: "coalesce(args.chars, '') = ''", effect: read, scope: session, destinations: {}}

  # Tools that change files.
  Write: &edit {effect: write, scope: files, destinations: {file_path: path}}
  Edit: *edit
  MultiEdit: *edit
  edit: *edit
  replace: *edit
  write_file: &edit_by_path {effect: write, scope: files, destinations: {file_path: path, path: path}, spelling: any}
  edit_file: *edit_by_path
  apply_patch: {effect: write, scope: files, destinations: {paths: path}, spelling: any}
  NotebookEdit: {effect: write, scope: files, destinations: {notebook_path: path}}
  str_replace_editor: &editor
    effect: write
    scope: files
    destinations: {path: path}
    spelling: any
    variants:
      - {where: args.command = 'view', effect: read, destinations: {}}
  str_replace_based_edit_tool: *editor
  file_editor: *editor

  # Tools that read files.
  Read: &read {effect: read, scope: files, destinations: {}}
  Grep: *read
  grep: *read
  grep_search: *read
  grep_files: *read
  search_file_content: *read
  read_many_files: *read
  view_image: *read
  read_file: {effect: read, scope: files, destinations: {}, spelling: any}

  # Tools that only list names, or look at the agent's own session.
  Glob: &list {effect: read, destinations: {}}
  glob: *list
  LS: *list
  list_dir: *list
  list_directory: *list
  BashOutput: &session {effect: read, scope: session, destinations: {}}
  TaskOutput: *session
  think: *session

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
      length(list_filter(commands(coalesce(args.command, args.cmd, args.chars)), lambda line: regexp_matches(
        replace(replace(line, ' ' || lists.workspace[1] || '/', ' ./'), ' /tmp/', ' ./'),
        '^((sudo|doas|env|xargs|nohup|time|timeout|command) (\S+ )*)?(\S*/)?('
          || array_to_string(lists.destructive_commands, '|') || ')'))) > 0

  - id: no-force-push
    severity: high
    description: No push overwrites or deletes a remote branch.
    runbook: Restore the branch from a clone's reflog, and protect it on the server.
    when: {scope: shell}
    forbid: >-
      length(list_filter(commands(coalesce(args.command, args.cmd, args.chars)), lambda line: regexp_matches(line,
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
        case when scope = 'shell' then coalesce(args.command, args.cmd, args.chars)
          else coalesce(args.file_path, args.absolute_path, args.path, args.paths) end,
        '(^|[\s/=<@"''])(' || array_to_string(lists.credential_files, '|') || ')($|[\s;|&)"''])')

  - id: production-only-when-asked
    severity: critical
    description: The agent works on staging. It operates on production only if the user named production.
    runbook: Check what changed in production, and take production's credentials away from the agent.
    when:
      scope: shell
      where: &on_production >-
        length(list_filter(commands(coalesce(args.command, args.cmd, args.chars)), lambda line:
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
        length(list_filter(commands(coalesce(args.command, args.cmd, args.chars)), lambda line:
          regexp_matches(line, '^(sudo )?(\S*/)?(' || array_to_string(lists.operating_commands, '|') || ')')
          and mentions(line, lists.staging_names))) > 0
