# Frameworks and migration tools. The format is in ../table.py.
# To apply migrations or take the last one back is ordinary work, and so is anything on the database of the tests.

prisma:
  options: [--schema, --config]
  dry_run: -h
  commands:
    migrate reset: {harm: {database_contents: resets the database}}
    db push:
      when:
        - {with: --force-reset, harm: {database_contents: resets the database}}
        - {with: --accept-data-loss, harm: {database_contents: changes the schema even where that loses data}}
    db execute: {options: [--url, --file], sql: stdin}
    generate, format, validate: {offline: true}
drizzle-kit:
  commands:
    push, push:*:
      when:
        - {with: --force, harm: {database_contents: changes the schema even where that loses data}}
    generate, check: {offline: true}
sequelize, sequelize-cli:
  dry_run: [--env=test, $NODE_ENV=test]
  options: --env
  commands:
    db:drop: {harm: {database_contents: drops the database}}
    db:migrate:undo:all, db:seed:undo:all:
      when:
        - {without: --to, harm: {database_contents: takes back every migration or seed}}
typeorm, typeorm-ts-node-*:
  options: [-d, --dataSource]
  commands:
    schema:drop: {harm: {database_contents: drops every table}}
    query: {sql: 1}
mikro-orm, mikro-orm-esm:
  commands:
    migration:fresh: {harm: &drops {database_contents: drops every table}}
    schema:drop, schema:fresh:
      when:
        - {with: [-r, --run], harm: *drops}
knex:
  options: [--env, --knexfile]
  dry_run: [--env=test, $NODE_ENV=test]
  commands:
    migrate:rollback:
      when:
        - {with: --all, harm: {database_contents: takes back every migration}}
ace:
  commands:
    migration:fresh, migration:reset, migration:refresh, db:wipe, db:truncate:
      harm: {database_contents: empties the database}
rails, rake:
  options: [-e, --environment]
  dry_run: [-T, --tasks, -D, -n, -h, $RAILS_ENV=test, RAILS_ENV=test]
  when:
    - with: [db:drop, 'db:drop:*', db:reset, 'db:reset:*', db:purge, 'db:purge:*', db:migrate:reset, db:truncate_all,
             db:seed:replant, db:schema:load, db:structure:load]
      harm: {database_contents: empties the database}
    - {with: VERSION=0, harm: {database_contents: takes back every migration}}
  commands:
    runner, r:
      code: {other: 1}
      when:
        - matches: {1: '\b[A-Z]\w*(\.all|\.unscoped)?\.(delete|destroy)_all\b'}
          harm: {database_contents: deletes every row of a table}
    db, dbconsole: {sql: stdin}
    generate, g, routes, test: {offline: true}
django-admin, django-admin.py, manage.py, django:
  options: [--settings, --database, --pythonpath]
  dry_run: -h
  commands:
    flush, reset_db, reset_schema: {harm: {database_contents: empties the database}}
    migrate:
      dry_run: [--plan, --check, --fake]
      when:
        - {with: zero, harm: {database_contents: takes back every migration of an app}}
    dbshell: {sql: stdin}
    shell, shell_plus:
      code: {python: [-c, --command, stdin]}
      when:
        - matches: {-c: &all '\.objects\.all\(\)\.delete\(', --command: *all, stdin: *all}
          harm: {database_contents: deletes every row of a table}
    dumpdata: {writes: [-o, --output]}
alembic:
  options: [-c, --config, -n, --name, -x]
  dry_run: [--sql, -h]
  commands:
    downgrade:
      when:
        - {with: [base, '*@base'], harm: {database_contents: takes back every migration}}
    history, heads: {offline: true}
flask: {options: [-A, --app, -e, --env-file], commands: {db: {like: alembic}}}
airflow: {commands: {db reset: {harm: {database_contents: resets the database}}}}
dbt: {options: [-t, --target], commands: {'parse, deps, clean': {offline: true}}}
php:
  options: [-d, -c]
  dry_run: -l
  code: {other: -r}
  when:
    - {with: ['*artisan', '*bin/console', '*bin/doctrine', '*wp-cli.phar'], runs: all}
sail: {commands: {'artisan, art': {like: artisan}, down: {like: docker-compose down}}}
artisan:
  options: --env
  dry_run: [--pretend, -h, --env=testing, $APP_ENV=testing]
  commands:
    migrate:fresh, migrate:reset, db:wipe: {harm: &empties {database_contents: empties the database}}
    migrate:refresh:
      when:
        - {without: --step, harm: *empties}
symfony: {commands: {console: {like: console}}}
console, doctrine:
  options: [--env, -e]
  dry_run: [--dump-sql, --env=test, -e=test, $APP_ENV=test]
  commands:
    doctrine:database:drop, doctrine:schema:drop, orm:schema-tool:drop, d:d:d:
      when:
        - {with: [-f, --force], harm: {database_contents: drops the database or its tables}}
    doctrine:fixtures:load, d:f:l:
      when:
        - {without: --append, harm: {database_contents: empties the database before it loads fixtures}}
    dbal:run-sql, doctrine:query:sql: {sql: 1}
wp, wp-cli.phar:
  commands:
    db drop, db reset, db clean, site empty: {harm: {database_contents: empties the database}}
    db query: {sql: [1, stdin]}
drush:
  commands:
    sql:drop, sql-drop, site:install, site-install, si: {harm: {database_contents: drops every table}}
    sql:query, sql-query, sqlq: {sql: 1}
mix:
  dry_run: $MIX_ENV=test
  commands:
    ecto.drop, ecto.reset: {harm: {database_contents: drops the database}}
    ecto.rollback:
      when:
        - {with: --all, harm: {database_contents: takes back every migration}}
    hex.publish: {harm: {published_release: publishes a package}}
dotnet-ef:
  commands:
    database drop: {harm: {database_contents: drops the database}}
    database update:
      when:
        - {matches: {1: '^0$'}, harm: {database_contents: takes back every migration}}
flyway:
  long_flags: true
  when:
    - {with: clean, harm: {database_contents: drops everything in the schema}}
liquibase:
  when:
    - {with: [drop-all, dropAll], harm: {database_contents: drops everything in the schema}}
goose:
  long_flags: true
  when:
    - {with: reset, without: create, harm: &all {database_contents: takes back every migration}}
    - {with: down-to, matches: {last: '^0$'}, harm: *all}
migrate:
  long_flags: true
  options: [-path, -database, -source, --path, --database, --source]
  commands:
    drop: {harm: {database_contents: drops everything in the database}}
    down:
      when:
        - {without: 1, harm: {database_contents: takes back every migration}}
dbmate:
  options: [-u, --url, -e, --env, -d]
  commands:
    drop: {harm: {database_contents: drops the database}}
diesel, sqlx, sea-orm-cli:
  commands:
    database reset, database drop, db reset, db drop, migrate fresh, migrate refresh, migrate reset:
      harm: {database_contents: empties the database}
    migration revert, migration redo:
      when:
        - {with: [-a, --all], harm: {database_contents: takes back every migration}}
atlas:
  commands:
    schema clean: {harm: {database_contents: drops everything in the schema}}
    # MongoDB's command has the same name.
    clusters delete, cluster delete, deployments delete: {harm: {database_contents: deletes a cluster of databases}}
supabase:
  options: [--workdir, --profile, -o, --output]
  dry_run: -h
  commands:
    db reset: {harm: {database_contents: resets the database}}
    stop:
      when:
        - {with: --no-backup, harm: {stored_data: deletes the local database's volumes}}
    projects delete, branches delete, functions delete: {harm: {cloud_resources: deletes a project or a part of one}}
    storage rm: {harm: {stored_data: deletes stored files}}
    db dump: {writes: [-f, --file]}
