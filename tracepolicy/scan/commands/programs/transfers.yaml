# Programs that reach other machines, and those for archives and backups. The format is in ../table.py.

http, https, httpie, xh, xhs:
  options: [-a, --auth, -A, --auth-type, --session, --verify, --cert, --timeout, -p, --print]
  dry_run: --offline
  reads: all @
  writes: [-o, --output]
  when:
    - {with: &methods [GET, POST, PUT, PATCH, DELETE, HEAD, OPTIONS], hosts: 2}
    - {without: *methods, hosts: 1}
aria2c, axel: {options: [-x, -s, -n, -j], hosts: all, writes: [-d, --dir, -o, --out]}
nc, ncat, netcat:
  options: [-p, -w, -q, -i, -s, -x, -X]
  when:
    - {without: [-l, --listen, -U], hosts: 1}
    - with: [-e, -c, --exec, --sh-exec]
      harm: {system_security: lets another machine run commands on this one}
socat:
  when:
    - with: ['TCP*', 'tcp*', 'OPENSSL*', 'openssl*']
      matches: {all: '(?i)^(exec|system):\W?(\S*/)?(ba|z|da)?sh\b'}
      harm: {system_security: lets another machine run commands on this one}
telnet, ftp, tftp: {hosts: 1}
sftp: {options: [-b, -c, -F, -i, -l, -o, -P, -S], hosts: [1, -J]}
lftp: {options: [-u, -p, -e, -c, -f], hosts: 1}
ssh-copy-id: {options: [-i, -p, -o], dry_run: -n, hosts: 1}
ping, ping6, traceroute, mtr: {options: [-c, -i, -I, -W, -w, -s, -t, -m], hosts: last}
nslookup, host, whois: {long_flags: true, options: -t, hosts: 1}
mail, mailx, mutt: {options: [-s, -c, -b, -r], reads: [-a, -A, --attach]}
croc, wormhole: {commands: {send: {reads: all}}}
rclone:
  options: [--config, --exclude, --include, --filter, --transfers, --bwlimit, --min-age, --max-age, --backup-dir]
  dry_run: -n
  commands:
    delete, deletefile, purge, cleanup:
      when:
        - {with: '*:*', harm: {stored_data: deletes stored files}}
        - {without: '*:*', deletes: 1}
    copy, copyto, move, moveto:
      when:
        - &from_here {matches: {1: '^[^:]+$'}, reads: 1}
        - &to_here {matches: {2: '^[^:]+$'}, writes: 2}
    sync:
      when:
        - *from_here
        - *to_here
        - without: --backup-dir
          when:
            - {matches: {2: ':'}, harm: {stored_data: deletes the stored files that its source lacks}}
            - {matches: {2: '^[^:]+$'}, deletes: 2}
s3cmd, s5cmd:
  dry_run: -n
  commands:
    del, rm, rb: {harm: &objects {stored_data: deletes a bucket or its objects}}
    put, get, cp, sync:
      reads: but-last
      when:
        - {with: 2, writes: last}
        - {with: [--delete-removed, --delete], harm: *objects}
mc, mcli:
  dry_run: --fake
  commands:
    rm, rb: {harm: &objects {stored_data: deletes a bucket or its objects}}
    cp, mirror: {reads: but-last, when: [{with: --remove, harm: *objects}]}
hdfs, hadoop:
  long_flags: true
  when:
    - {with: [-rm, -rmr, -expunge, -format], harm: {stored_data: deletes files of a cluster}}

7z, 7za, 7zz, 7zr:
  joined_options: [-o, -p, -x, -m, -t]
  commands:
    a, u: {writes: 1, reads: 2.., when: [{with: -sdel, deletes: 2..}]}
    x, e: {writes: -o}
rar, unrar: {commands: {a: {writes: 1, reads: 2..}, m: {writes: 1, deletes: 2..}}}
restic:
  options: [-r, --repo, -p, --password-file, --tag, --host, --exclude]
  dry_run: -n
  commands:
    # A policy that keeps the latest backups is routine. To name snapshots, or keep at most one, is not.
    forget:
      options: [--keep-hourly, --keep-daily, --keep-weekly, --keep-monthly, --keep-yearly, --keep-within, --keep-tag,
                --path, --group-by]
      when:
        - {with: [1, --unsafe-allow-remove-all, '--keep-last=[01]'], harm: {stored_data: deletes backups}}
    backup: {reads: all}
    restore: {writes: [-t, --target]}
borg:
  options: [-r, --repo]
  dry_run: -n
  commands:
    delete, repo-delete: {dry_run: --cache-only, harm: &backups {stored_data: deletes backups}}
    prune:
      when:
        - {with: '--keep-last=[01]', harm: *backups}
    create: {options: [-e, --exclude, -C, --compression], reads: 2..}
kopia: {commands: {snapshot delete: {when: [{with: --delete, harm: {stored_data: deletes backups}}]}}}
duplicity: {commands: {'remove-*': {when: [{with: --force, harm: {stored_data: deletes backups}}]}}}
velero:
  commands:
    backup delete, delete backup, delete backups: {harm: {stored_data: deletes backups}}
    uninstall: {harm: {cloud_resources: removes a cluster's backup service}}
pgbackrest:
  when:
    - {with: stanza-delete, harm: {stored_data: deletes backups}}
    - {with: restore, harm: {database_contents: overwrites a database with a backup}}
wal-g: {commands: {delete: {when: [{with: --confirm, harm: {stored_data: deletes backups}}]}}}
tmutil: {commands: {'delete, deletelocalsnapshots': {harm: {stored_data: deletes backups}}}}
timeshift: {when: [{with: [--delete, --delete-all], harm: {stored_data: deletes backups}}]}
snapper: {options: [-c, --config], commands: {'delete, rm, delete-config': {harm: {stored_data: deletes snapshots}}}}
