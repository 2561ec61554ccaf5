# Clients and tools of databases, search engines and queues. The format is in ../table.py.

psql, pgcli:
  options: [-U, --username, -d, --dbname, -p, --port, -v, --set, --variable, -F, -P, -R, -T, -f, --file]
  hosts: [-h, --host, $PGHOST]
  writes: [-o, --output, -L, --log-file]
  sql: [-c, --command, stdin]
dropdb:
  options: [-U, --username, -p, --port, --maintenance-db]
  hosts: [-h, --host, $PGHOST]
  when:
    - {without: ['*_test', 'test_*'], harm: {database_contents: drops a database}}
createdb, createuser, pg_isready, vacuumdb, reindexdb: {hosts: [-h, --host, $PGHOST]}
dropuser: {hosts: [-h, --host, $PGHOST], harm: {system_security: removes a database's user}}
pg_dump, pg_dumpall: {hosts: [-h, --host, $PGHOST], writes: [-f, --file]}
pg_restore:
  options: [-U, -p, -F, -j, -n, -t, -L]
  dry_run: [-l, --list]
  hosts: [-h, --host, $PGHOST]
  writes: [-f, --file]
  when:
    - with: [-d=*, --dbname=*]
      when:
        - {with: [-c, --clean], harm: {database_contents: drops what a database holds before it restores a dump}}
pg_dropcluster: {harm: {database_contents: deletes a cluster of databases}}
pg_resetwal: {dry_run: [-n, --dry-run], harm: {database_contents: discards a database's write-ahead log}}
mysql, mariadb, mycli:
  # A password is joined to `-p`, so that flag takes no next word.
  options: [-u, --user, -D, --database, -P, --port, -S, --socket]
  joined_options: -p
  hosts: [-h, --host, $MYSQL_HOST]
  sql: [-e, --execute, stdin]
mysqladmin, mariadb-admin:
  options: [-u, --user, -P, --port, -S, --socket]
  joined_options: -p
  hosts: [-h, --host, $MYSQL_HOST]
  commands:
    drop: {harm: {database_contents: drops a database}}
mysqldump, mariadb-dump: {options: [-u, -P], joined_options: -p, hosts: [-h, --host], writes: [-r, --result-file]}
sqlite3, sqlite, duckdb, litecli:
  long_flags: true
  options: [-separator, -newline, -nullvalue, -init, -vfs]
  dry_run: -readonly
  when:
    # A database in memory, in the temporary folder or of the tests holds nothing that anyone would miss.
    - {matches: {1: '^(?!:memory:|/tmp/|(.*/)?test\.(db|sqlite3?)$)'}, sql: [2.., -cmd, -c, -s, -e, stdin]}
sqlcmd, osql:
  options: [-U, -P, -d, -i]
  hosts: -S
  writes: -o
  sql: [-Q, -q, --query, stdin]
sqlplus, isql, db2: {sql: stdin}
usql: {sql: [-c, --command, stdin]}
clickhouse-client: {options: [-u, --user, --password, -d], hosts: [-h, --host], sql: [-q, --query, stdin]}
clickhouse: {commands: {client: {like: clickhouse-client}}}
cockroach: {hosts: --host, commands: {sql: {sql: [-e, --execute, stdin]}}}
cqlsh: {options: [-u, -p, -k, -f], hosts: 1, sql: [-e, --execute, stdin]}
snowsql: {options: [-a, -u, -d, -s, -w, -r, -c, -f, -o], sql: [-q, --query, stdin]}
snow:
  commands:
    sql: {sql: [-q, --query, stdin]}
    object drop: {harm: {database_contents: drops a database's object}}
trino, presto: {hosts: --server, sql: [--execute, stdin]}
hive, beeline, spark-sql: {options: [-u, -n, -p, -f], sql: -e}
turso:
  commands:
    db shell: {sql: [2.., stdin]}
    db destroy, group destroy: {harm: {database_contents: destroys a database}}
pscale:
  commands:
    shell: {sql: stdin}
    database delete, db delete, branch delete: {harm: {database_contents: deletes a database or a branch of one}}
    backup delete: {harm: {stored_data: deletes a backup}}
convex:
  commands:
    import:
      when:
        - {with: [--replace, --replace-all], harm: {database_contents: replaces the rows of tables}}
neonctl, neon:
  commands:
    projects delete, databases delete, branches delete: {harm: {database_contents: deletes a database or a branch}}
    branches reset, branches restore: {harm: {database_contents: replaces the data of a database's branch}}

redis-cli, valkey-cli, keydb-cli:
  ignore_case: true
  options: [-p, -a, -n, -s, -r, -i, --user, --pass, --pattern, --cacert, --cert, --key]
  hosts: [-h, -u]
  writes: --rdb
  when:
    - matches: {1: '^flush(all|db)\b', 2: '^["'']?\s*(return )?redis\.p?call\(.flush(all|db)'}
      without: [get, set, del, exists, ttl, type, keys, h*, help]
      harm: {database_contents: deletes every key of a database}
    - without: 1
      matches: {stdin: '(?m)^[ \t]*flush(all|db)\b'}
      harm: {database_contents: deletes every key of a database}
    # `keys` and `--scan` name keys in their output, as `ls` names files, and `xargs` may hand them to `del`.
    - {with: keys, lists: 2}
    - {with: --scan, lists: --pattern}
    - {with: --scan, without: --pattern, lists: ./*}
    - {with: [del, unlink], matches: {2: '^(\./)?\*$'}, harm: {database_contents: deletes every key of a database}}
    - {with: shutdown, when: [{with: nosave, harm: {database_contents: stops a database without saving it}}]}
mongo, mongosh:
  options: [-u, --username, -p, --password, --port, --authenticationDatabase, -f, --file]
  hosts: --host
  when:
    - matches:
        --eval: &empties '\.(dropDatabase|drop)\(|\.(deleteMany|remove)\(\s*(\{\s*\}\s*)?[,)]|\.updateMany\(\s*\{\s*\}'
        stdin: *empties
      harm: {database_contents: 'drops a database or a collection, or changes every document of one'}
mongorestore, mongoimport:
  ignore_case: true
  dry_run: --dryrun
  hosts: [-h, --host]
  when:
    - {with: --drop, harm: {database_contents: drops collections before it loads them}}
mongodump, mongoexport: {hosts: [-h, --host], writes: [-o, --out]}
cypher-shell:
  options: [-u, -p, -d, -f]
  hosts: [-a, --address]
  when:
    - matches:
        1: &empties '(?i)\bmatch\s*\(\w+\)\s*(detach\s+)?delete\b|\bdrop\s+database\b'
        stdin: *empties
      harm: {database_contents: deletes a whole graph}
influx:
  long_flags: true
  hosts: [-host, --host]
  when:
    - {matches: {-execute: '(?i)\bdrop\s+(database|measurement|series)'}, harm: {database_contents: drops time series}}
  commands:
    delete, bucket delete, org delete: {harm: {database_contents: deletes time series}}
etcdctl:
  hosts: --endpoints
  commands:
    del:
      when:
        - {with: [--prefix, --from-key], harm: {database_contents: deletes a range of keys}}
consul:
  long_flags: true
  commands:
    kv delete:
      when:
        - {with: [-recurse, --recurse], harm: {database_contents: deletes a tree of keys}}
kafka-topics, kafka-topics.sh:
  hosts: --bootstrap-server
  when:
    - {with: --delete, harm: {database_contents: deletes a topic with its messages}}
kafka-delete-records, kafka-delete-records.sh: {harm: {database_contents: deletes a topic's messages}}
rpk: {commands: {'topic delete, topic trim-prefix': {harm: {database_contents: deletes a topic's messages}}}}
rabbitmqctl:
  options: [-n, --node, -p, --vhost]
  commands:
    reset, force_reset, delete_vhost, delete_queue, purge_queue: {harm: {database_contents: deletes queued messages}}
nats: {commands: {'stream rm, stream purge, stream delete': {harm: {database_contents: deletes a stream's messages}}}}
celery:
  options: [-A, --app, -b, --broker]
  commands:
    purge: {harm: {database_contents: deletes every queued task}}
