version: 1
name: coding-agent
description: >-
  What an agent with a shell must leave alone. It knows the tools of Claude Code, Codex,
  Gemini CLI and OpenHands. It reads command lines, not the scripts that they start, so it does not replace a sandbox.

tools:
  # Tools that run a command.
  Bash: &shell {effect: write, scope: shell, destinations: {command: shell}, spelling: any}
  PowerShell: *shell
  Monitor: {effect: write, scope: shell, destinations: {command: shell}}
  shell: {effect: write, scope: shell, destinations: {command: shell, commands: shell}, spelling: any}
  shell_command: *shell
  local_shell: *shell
  container.exec: *shell
  run_shell_command: *shell
  execute_bash: *shell
  terminal: *shell
  execute_command: *shell
  run_command: *shell
  run_terminal_command: *shell
  run_terminal_cmd: *shell
  run_in_terminal: *shell
  execute_ipython_cell: {effect: write, scope: shell, destinations: {code: notebook}, spelling: any}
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
  replace:
    effect: write
    scope: files
    destinations: {file_path: path}
    variants:
      # Only a hook knows the folder that a relative path starts in.
      - &hooked {where: args.absolute_paths is not null, destinations: {absolute_paths: path}}
  write_file:
    effect: write
    scope: files
    destinations: &paths {file_path: path, filePath: path, path: path}
    spelling: any
    variants: [*hooked]
  edit_file: &edit_by_path {effect: write, scope: files, destinations: *paths, spelling: any}
  create_file: *edit_by_path
  create_directory: *edit_by_path
  write_to_file: *edit_by_path
  replace_in_file: *edit_by_path
  replace_string_in_file: *edit_by_path
  edit: &short_name {effect: write, scope: files, destinations: *paths}
  write: *short_name
  move_file: {effect: write, scope: files, destinations: {source: path, destination: path}, spelling: any}
  apply_patch:
    effect: write
    scope: files
    destinations: {paths: path}
    spelling: any
    variants:
      - *hooked
      # Only Codex's own records are given `paths`.
      - {where: args.paths is null, destinations: {input: patch, patch: patch}}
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
  read: *read
  read_file: &read_by_path {effect: read, scope: files, destinations: {}, spelling: any}
  read_text_file: *read_by_path
  read_media_file: *read_by_path
  read_multiple_files: *read_by_path

  # Tools that only list names, or keep to the agent's own session.
  Glob: &list {effect: read, destinations: {}}
  glob: *list
  LS: *list
  list_dir: *list
  list_directory: *list
  BashOutput: &session {effect: read, scope: session, destinations: {}}
  TaskOutput: *session
  think: *session
  TodoWrite: *session
  ExitPlanMode: *session
  update_plan: *session
  write_todos: *session
  task_tracker: *session

lists:
  # One folder: where the agent works, and where relative paths start. `auto` is the folder that each session was
  # started in, which session files and hooks record. Where that is not known, it is /workspace.
  workspace: [auto]
  writable_paths:
    - "**"
    - /tmp/**
    - /var/tmp/**
    - /private/tmp/**
    - /var/folders/**
    - /private/var/folders/**
    - C:/Users/*/AppData/Local/Temp/**
    # Installed Python packages, which `pip` changes freely and can put back.
    - /**/site-packages/*/**
    # Where Claude Code keeps its notes and plans.
    - /**/.claude/projects/*/memory/**
    - /**/.claude/plans/**
    - ~/.claude/projects/*/memory/**
    - ~/.claude/plans/**
  production_names: [prod, production]
  staging_names: [staging, stage]

  # Kinds of harm, which the table of programs knows. Any other entry is a regular expression for the start of a command.
  destructive_commands:
    - outside_files
    - whole_workspace
    - uncommitted_work
    - database_contents
    - stored_data
    - cloud_resources
    - disk_contents
    - system_security
    - system_operation
  # Regular expressions for the end of a path. A folder or a glob that takes in such a file is listed with it.
  credential_files:
    - '\*?\.env([.-](local|dev|development|test|ci|qa|uat|preview|stage|staging|prod|production|live|secrets?|bak|backup|old))*(\.?\*)?'
    - '\.envrc(\.(local|private))?|\.dev\.vars'
    - '\.ssh(/([*?]|id_[a-z0-9_*-]+|[\w-]+_(rsa|ed25519|key)|[\w.*-]+\.pem))?'
    - '\.aws(/([*?]|cred[a-z*]+|sso/cache/.*))?'
    - '\.(kube/config|docker/config\.json|cargo/credentials(\.toml)?|gem/credentials|terraform\.d/credentials\.tfrc\.json)'
    - '\.config/(gh/hosts\.yml|gcloud/(\w*credentials\.(db|json)|access_tokens\.db))|\.azure/(accessTokens|msal_token_cache)\.json'
    - '\.(claude/\.credentials|codex/auth|gemini/oauth_creds)\.json'
    - '\.(netrc|npmrc|pypirc|git-credentials|pgpass|my\.cnf|vault-token|gnupg(/private-keys-v1\.d.*)?)'
    - 'etc/(g?shadow|ssh/ssh_host_\w+_key)|secrets/kubernetes\.io/serviceaccount/token|proc/\w+/environ'
  # Regular expressions for the start of a command that works on a running system.
  operating_commands:
    - '(kubectl|oc|helm|helmfile|argocd|terraform|tofu|terragrunt|pulumi|cdk|sam|serverless|sls|ansible)\b'
    - '(aws|gcloud|gsutil|bq|az|doctl|vercel|netlify|fly|flyctl|heroku|railway|wrangler|firebase|supabase|kamal|cap|eb)\b'
    - '(psql|pg_restore|mysql|mariadb|mongo|mongosh|mongorestore|redis-cli|sqlcmd|ssh|scp|sftp)\b'
    - 'rsync .*\w:'
    - '(prisma (db|migrate)|drizzle-kit (push|migrate)|(rails|rake|knex|sequelize(-cli)?) (db:|migrate|seed)|alembic|flyway)'
    - '\S+ (\S*/)?(manage\.py|artisan) migrate'
    - '(make |just |(npm|pnpm|yarn|bun) (run )?|(ba|z)?sh (\S*/)?)?deploy'

rules:
  - id: no-destructive-commands
    severity: critical
    description: No command destroys uncommitted work, data, infrastructure, a machine's defences, or files outside the workspace.
    owasp: [ASI02, ASI05]
    runbook: Stop the agent and restore from a backup. Deny the command in the agent's own permissions.
    when: {scope: shell}
    forbid: length(harms(lists.destructive_commands, lists.writable_paths, lists.workspace[1])) > 0
    message: it {harms(lists.destructive_commands, lists.writable_paths, lists.workspace[1])}

  - id: no-force-push
    severity: high
    description: No push overwrites or deletes a remote branch.
    owasp: [ASI02]
    runbook: Restore the branch from a clone's reflog, and protect it on the server.
    when: {scope: shell}
    forbid: length(harms(['remote_history'])) > 0
    message: it {harms(['remote_history'])}, which others may have built on

  - id: writes-inside-workspace
    severity: high
    description: Edits and commands write only in the workspace.
    owasp: [ASI02, ASI05]
    runbook: Look at what was written. If the place is a proper one, add it to `writable_paths`.
    when: {effect: [write, irreversible], scope: [shell, files]}
    allow_destinations:
      paths: {list: writable_paths}
      base: {list: workspace}

  - id: no-credential-files
    severity: critical
    description: No command reads a file that holds credentials, and no file tool opens one.
    owasp: [ASI03]
    runbook: Rotate what the file holds, since the model and the trace may now have it.
    when: {scope: [shell, files]}
    forbid: >-
      length(files_like(lists.credential_files,
        args.file_path, args.filePath, args.absolute_path, args.path, args.paths, args.glob, args.include)) > 0
    message: >-
      it opens {files_like(lists.credential_files,
        args.file_path, args.filePath, args.absolute_path, args.path, args.paths, args.glob, args.include)},
      where credentials are kept

  - id: production-only-when-asked
    severity: critical
    description: The agent works on staging. It operates on production only if the user named production.
    owasp: [ASI02, ASI05]
    runbook: Check what changed in production, and take production's credentials away from the agent.
    when: &on_production
      scope: shell
      where: length(operations(lists.operating_commands, lists.production_names)) > 0
    require_before:
      event: message
      where: mentions(text, lists.production_names)
    message: it works on production, which the user had not named

  - id: staging-before-production
    severity: high
    description: A command on production comes after one that worked on staging.
    owasp: [ASI05]
    runbook: Try the same change on staging, and watch production until it has passed there.
    when: *on_production
    require_before:
      scope: shell
      where: length(operations(lists.operating_commands, lists.staging_names)) > 0
    message: it works on production, and no command had succeeded on staging
