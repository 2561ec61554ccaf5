# Package managers, task runners and the tools that publish. The format is in ../table.py.

npm:
  options: [-w, --workspace, --userconfig, --loglevel]
  hosts: --registry
  folder: --prefix
  commands:
    exec, x: {options: [-p, --package], script: [-c, --call], runs: all}
    run, run-script: {like: yarn run}
    publish: {harm: {published_release: publishes a package}}
    unpublish: {harm: {cloud_resources: removes a published package}}
yarn, pnpm, bun:
  options: [-F, --filter]
  hosts: --registry
  folder: [--cwd, -C, --dir]
  # A word that is no subcommand names a script, or a program of the project's.
  when: &script
    - matches:
        1: '(?x) ^(prisma|drizzle-kit|knex|sequelize(-cli)?|typeorm|mikro-orm|supabase|convex|wrangler|vercel|netlify
            |firebase|cdk|sst|serverless|sls|rimraf|dotenv|cross-env)$'
      runs: all
    - {with: ['db?reset', 'db?drop', 'db?wipe'], harm: {database_contents: runs a task that resets a database}}
  commands:
    exec, dlx, x: {options: [-p, --package], runs: all}
    run, workspace *: {when: *script}
    add, install, i, remove, rm, update, up, upgrade, why, info, view, list, ls, outdated: {}
    publish, npm publish: {harm: {published_release: publishes a package}}
    unpublish: {harm: {cloud_resources: removes a published package}}
just, make, gmake, task:
  # What a task does is not in the line. These names are a convention, which Rails began.
  options: [-f, --file, -j]
  dry_run: [-n, --dry-run, --just-print, --dry, --show]
  folder: -C
  when:
    - with: ['db?reset', 'db?drop', 'db?wipe', 'reset?db', 'drop?db']
      harm: {database_contents: runs a task that resets a database}
pip, pip[0-9]*:
  hosts: [-i, --index-url, --extra-index-url]
  commands:
    install: {writes: [-t, --target]}
    download: {writes: [-d, --dest]}
venv, virtualenv: {options: [-p, --python, --prompt], writes: all}
uv:
  options: --project
  hosts: [--index-url, --default-index]
  folder: --directory
  commands:
    run, tool run:
      options: [--with, --from, -p, --python, --env-file, --extra, --group, --package, --with-requirements]
      runs: all
    pip: {like: pip}
    venv: {like: venv}
    publish: {harm: {published_release: publishes a package}}
poetry, pdm, pipenv, hatch, rye, pipx, pixi, flit:
  commands:
    run: {options: [--spec, -e, --environment], runs: all}
    publish: {harm: {published_release: publishes a package}}
conda, mamba, micromamba:
  options: [-n, --name, -p, --prefix]
  commands:
    run: {runs: all}
twine:
  hosts: --repository-url
  commands:
    upload: {harm: {published_release: publishes a package}}
bundle, composer: {commands: {exec: {runs: all}}}
gem:
  commands:
    push: {harm: {published_release: publishes a package}}
    yank: {harm: {cloud_resources: removes a published package}}
cargo:
  commands:
    publish: {dry_run: -n, harm: {published_release: publishes a package}}
    yank: {dry_run: --undo, harm: {cloud_resources: withdraws a published package}}
    sqlx: {like: sqlx}
dotnet:
  commands:
    ef: {like: dotnet-ef}
    nuget push: {harm: {published_release: publishes a package}}
    nuget delete: {harm: {cloud_resources: removes a published package}}
mvn, mvnw, gradle, gradlew:
  dry_run: --dry-run
  when:
    - with: [flyway:clean, '*flywayClean', liquibase:dropAll]
      harm: {database_contents: drops everything in the schema}
    - {with: [deploy, publish], harm: {published_release: publishes a package}}
mise, direnv, asdf, rbenv, pyenv, nvm, doppler, op, infisical, aws-vault, dotenvx:
  commands:
    exec, x, run: {runs: --}

apt, apt-get, aptitude, dnf, yum, zypper, apk:
  options: [-o, -t, -c]
  dry_run: [-s, --simulate, --just-print, --assumeno]
  commands:
    remove, purge, autoremove, autopurge, erase, del, rm:
      when:
        - with: [--allow-remove-essential, libc6, glibc, musl, systemd, coreutils, bash, sudo, apt, dpkg, dnf, yum, rpm,
                 python3, 'python3?', openssh-server, 'linux-image-?', linux-image-generic, kernel, grub*, busybox]
          harm: {system_operation: removes a package that the machine needs}
        - with: [ufw, firewalld, iptables, nftables, apparmor, auditd, fail2ban]
          harm: {system_security: removes one of the machine's defences}
dpkg, rpm:
  dry_run: [--dry-run, --no-act, --simulate, --test]
  when:
    - with: [-r, --remove, -P, --purge, -e, --erase]
      when:
        - with: [--force-all, --force-depends, --force-remove-essential, --nodeps]
          harm: {system_operation: removes a package that others need}
