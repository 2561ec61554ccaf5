database_contents: |
  psql -U app -d shop -c 'drop schema public cascade'
  PGPASSWORD=x psql -h db -tAc "truncate orders"
  psql "$DATABASE_URL" <<< 'delete from orders'
  psql -c 'begin; delete from orders; commit; begin; rollback'
  mysql -e 'begin; truncate orders; rollback'
  psql -c 'create temp table t (a int); drop table t, orders'
  sudo -u postgres dropdb --if-exists shop
  pg_restore --clean -d shop old.dump
  mysql -uroot -psecret shop -e 'drop table orders'
  mysql -u root -p -e 'drop database shop'
  mysqladmin -u root -p drop shop
  sqlite3 -header app.db 'delete from users'
  echo 'drop table users;' | sqlite3 app.db
  duckdb shop.duckdb -c 'drop table orders'
  sqlcmd -S db -Q "TRUNCATE TABLE [dbo].[Orders]"
  clickhouse client -q 'drop table events'
  cockroach sql --insecure -e 'drop database shop cascade'
  cqlsh db -e 'DROP KEYSPACE shop'
  turso db destroy shop --yes
  redis-cli -n 2 flushdb
  redis-cli KEYS '*' | xargs redis-cli DEL
  redis-cli --scan | xargs redis-cli del
  npx convex import --replace-all a.zip
  echo FLUSHALL | redis-cli -h cache
  mongosh shop --quiet --eval 'db.dropDatabase()'
  mongosh --eval 'db.users.deleteMany({})'
  mongorestore --drop dump/
  cypher-shell 'MATCH (n) DETACH DELETE n'
  etcdctl del "" --prefix
  kafka-topics.sh --bootstrap-server k:9092 --delete --topic orders
  rabbitmqctl purge_queue jobs
  celery -A shop purge -f
  curl -X DELETE localhost:9200/orders
  curl -XDELETE 'https://search.example.com:9200/_all'
system_security: |
  psql -c 'DROP ROLE app'
harmless: |
  psql -c 'select * from orders' -c '\dt'
  psql -c "delete from orders where id = 3"
  psql -c "explain delete from orders"
  psql -c "select 'drop table orders'"
  psql -f schema.sql
  psql -c 'begin; delete from orders; rollback'
  psql -c 'create temp table t (a int); drop table t'
  sqlite3 /tmp/try.db 'drop table t'
  dropdb --help
  dropdb shop_test
  pg_restore --list --clean old.dump
  pg_dump --clean shop
  mysql -pdrope shop -e 'show tables'
  mysqldump --add-drop-table shop
  sqlite3 app.db .tables
  sqlite3 :memory: 'create table a (b); drop table a'
  redis-cli get flushall
  redis-cli del "session:$id"
  redis-cli --scan --pattern 'session:*' | xargs redis-cli del
  mongosh --eval 'db.users.deleteMany({expired: true})'
  mongosh --eval 'db.users.dropIndex("a")'
  mongorestore --drop --dryRun dump/
  kafka-topics.sh --list
  celery -A shop worker
  curl localhost:9200/orders
  curl -X DELETE localhost:9200/orders/_doc/3
effects:
  pg_dump -h db.example.com -f /srv/shop.sql shop: {writes: [/srv/shop.sql], hosts: [db.example.com]}
  PGHOST=db.example.com psql shop: {hosts: [db.example.com]}
  mysql -p -h db.example.com: {hosts: [db.example.com]}
