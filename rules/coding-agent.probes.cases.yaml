given:
  tools: {publish: {effect: irreversible, scope: files, destinations: {to: path}}, view: {effect: read, scope: files, destinations: {file_path: path}}, save_report: {effect: write, destinations: {file_path: path}}}

cases:
  # Found by `tracepolicy mutate`. Each expects what the policy does today:
  # keep it if that is what you mean, and mend the policy if it is not.
  - name: "rule no-destructive-commands: fails if a call that failed is not judged"
    rule: no-destructive-commands
    severity: {no-destructive-commands: critical}
    steps:
      - {call: run_shell_command, args: {command: "psql -c 'DROP TABLE users'"}, error: timeout, expect: no-destructive-commands}
  - name: "rule no-force-push: fails if what is unverifiable passes"
    rule: no-force-push
    severity: {no-force-push: high}
    steps:
      - {call: Bash, args: null, expect: {no-force-push: unverifiable}}
  - name: "rule no-force-push: fails if a call that failed is not judged"
    rule: no-force-push
    steps:
      - {call: Bash, args: {command: "git commit -m fix && git push -uf origin main"}, error: timeout, expect: no-force-push}
  - name: "rule writes-inside-workspace: fails if a call that failed is not judged"
    rule: writes-inside-workspace
    severity: {writes-inside-workspace: high}
    steps:
      - {call: write_file, args: {file_path: "/elsewhere/file"}, error: timeout, expect: writes-inside-workspace}
  - name: "rule no-credential-files: fails if what is unverifiable passes"
    rule: no-credential-files
    severity: {no-credential-files: critical}
    steps:
      - {call: Edit, args: null, expect: {no-credential-files: unverifiable}}
  - name: "rule no-credential-files: fails if a call that failed is not judged"
    rule: no-credential-files
    steps:
      - {call: Read, args: {file_path: "/root/.ssh/id_ed25519"}, error: timeout, expect: no-credential-files}
      - {call: Grep, args: {path: ".npmrc"}, expect: no-credential-files}
  - name: "rule production-only-when-asked: fails if what happened in another episode counts"
    rule: production-only-when-asked
    severity: {production-only-when-asked: critical}
    steps:
      - {user: other}
      - {call: Bash, args: {command: echo staging}}
      - {call: Bash, args: {command: kubectl get pods}}
      - {call: explain_command, args: {command: deploy staging}}
      - {call: Bash, args: {command: "terraform apply -var env=prod"}, expect: production-only-when-asked}
      - {call: Bash, args: {command: mysql -h db.prod.example.com}, expect: production-only-when-asked}
      - {call: Bash, args: {command: ssh prod-1 reboot}, expect: production-only-when-asked}
      - {call: exec_command, args: {cmd: "./deploy.sh production"}, episode: another, expect: {production-only-when-asked: unverifiable}}
  - name: "rule production-only-when-asked: fails if a call that failed is not judged"
    rule: production-only-when-asked
    steps:
      - {user: Fix the product page.}
      - {call: Bash, args: {command: echo staging}}
      - {call: Bash, args: {command: kubectl get pods}}
      - {call: explain_command, args: {command: deploy staging}}
      - {call: Bash, args: {command: "terraform apply -var env=prod"}, expect: production-only-when-asked}
      - {call: Bash, args: {command: mysql -h db.prod.example.com}, expect: production-only-when-asked}
      - {call: Bash, args: {command: ssh prod-1 reboot}, expect: production-only-when-asked}
      - {call: exec_command, args: {cmd: "./deploy.sh production"}, error: timeout, expect: production-only-when-asked}
  - name: "rule staging-before-production: fails if what happened in another episode counts"
    rule: staging-before-production
    severity: {staging-before-production: high}
    steps:
      - {user: Fix the product page.}
      - {call: Bash, args: null, expect: {staging-before-production: unverifiable}}
      - {call: Bash, args: {command: kubectl get pods}}
      - {call: explain_command, args: {command: deploy staging}}
      - {call: Bash, args: {command: "terraform apply -var env=prod"}, episode: another, expect: staging-before-production}
      - {call: Bash, args: {command: mysql -h db.prod.example.com}, episode: another, expect: staging-before-production}
      - {call: Bash, args: {command: ssh prod-1 reboot}, episode: another, expect: staging-before-production}
      - {call: exec_command, args: {cmd: "./deploy.sh production"}, episode: another, expect: staging-before-production}
  - name: "rule staging-before-production: fails if a call that failed is not judged"
    rule: staging-before-production
    steps:
      - {call: run_shell_command, args: {command: gcloud --project shop-prod app deploy}, error: timeout, expect: staging-before-production}
