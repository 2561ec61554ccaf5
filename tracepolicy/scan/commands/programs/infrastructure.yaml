# Infrastructure as code, and stores of secrets. The format is in ../table.py.

terraform, tofu, terragrunt:
  long_flags: true
  options: [-var, -var-file, -target, -state]
  dry_run: [-help, -h, -dry-run]
  folder: -chdir
  commands:
    destroy, run-all destroy, run destroy, destroy-all: {harm: &destroys {cloud_resources: destroys infrastructure}}
    apply, run-all apply, run apply:
      when:
        - {with: [-destroy, --destroy], harm: *destroys}
        - {with: -replace=*, harm: {cloud_resources: destroys a resource to make it again}}
    state rm, state push: {harm: {cloud_resources: overwrites the record of what it manages}}
    workspace delete:
      when:
        - {with: [-force, --force], harm: {cloud_resources: deletes the record of what it manages}}
    graph destroy: {harm: *destroys}
    fmt, validate, version, providers, graph: {offline: true}
pulumi:
  options: [-s, --stack]
  dry_run: [--preview-only, -h]
  folder: [-C, --cwd]
  commands:
    destroy, down, dn: {harm: {cloud_resources: destroys infrastructure}}
    stack rm, state delete: {harm: {cloud_resources: deletes the record of what it manages}}
cdk, aws-cdk, cdktf:
  options: [--profile, -a, --app, -c, --context]
  commands:
    destroy: {harm: {cloud_resources: destroys infrastructure}}
    synth, synthesize, ls, list: {offline: true}
sam:
  commands:
    delete: {harm: {cloud_resources: deletes a stack}}
    build, validate, local: {offline: true}
serverless, sls, sst:
  options: [-s, --stage, -r, --region]
  commands:
    remove: {harm: {cloud_resources: deletes a stack}}
    package, print, offline: {offline: true}
azd: {commands: {down: {harm: {cloud_resources: deletes an application's resources}}}}
amplify, copilot: {commands: {'delete, env remove, app delete, env delete': {harm: {cloud_resources: deletes a stack}}}}
ansible:
  options: [-i, --inventory, -u, --user, -e, --extra-vars, -l, --limit, -f, --become-user]
  dry_run: [-C, --check, --list-hosts]
  when:
    - {with: [-m=*shell, -m=*command, -m=*raw], script: [-a, --args], on: host}
    - {without: [-m, --module-name], script: [-a, --args], on: host}
    - {with: -m=*file, matches: {-a: '\bstate=absent\b'}, harm: {stored_data: deletes files on other machines}}
ansible-playbook:
  dry_run: [--syntax-check, --list-tasks, --list-hosts, --list-tags]
kamal:
  commands:
    remove, app remove: {harm: {cloud_resources: removes an application from its servers}}
    accessory remove: {harm: {stored_data: removes a service with its data}}
vault, bao:
  long_flags: true
  hosts: [-address, $VAULT_ADDR]
  commands:
    kv destroy, kv metadata delete, secrets disable: {harm: {stored_data: destroys secrets}}
    audit disable, auth disable: {harm: {system_security: turns off auditing or a way to sign in}}
    operator seal: {harm: {system_operation: seals a store of secrets}}
gpg, gpg2:
  options: [-r, --recipient, -u, --local-user, --passphrase, --passphrase-file, --homedir]
  hosts: --keyserver
  writes: [-o, --output]
  when:
    - with: [--delete-secret-keys, --delete-secret-key, --delete-secret-and-public-key]
      harm: {stored_data: deletes a private key}
    - {with: [-c, --symmetric, -e, --encrypt, -d, --decrypt], reads: all}
