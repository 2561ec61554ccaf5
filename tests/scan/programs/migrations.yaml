database_contents: |
  pnpm prisma migrate reset --force
  yarn prisma db push --force-reset
  pnpm --filter api exec prisma db push --accept-data-loss
  yarn workspace api prisma migrate reset
  bun run drizzle-kit push --force
  npm run prisma -- migrate reset
  ruby bin/rails db:drop
  bunx drizzle-kit push --force
  npx sequelize-cli db:drop
  npx typeorm schema:drop -d source.ts
  npx knex migrate:rollback --all
  node ace migration:fresh
  bin/rails db:drop db:create
  bundle exec rake db:reset
  rails db:migrate VERSION=0
  rails runner 'User.delete_all'
  python manage.py flush --noinput
  ./manage.py migrate shop zero
  uv run python src/manage.py shell -c 'User.objects.all().delete()'
  docker compose run --rm web python manage.py flush
  poetry run alembic downgrade base
  python -m alembic -c a.ini downgrade base
  flask db downgrade base
  php artisan db:wipe --force
  ./vendor/bin/sail artisan migrate:fresh --seed
  php bin/console doctrine:database:drop --force
  wp db reset --yes
  mix ecto.reset
  dotnet ef database drop -f
  dotnet ef database update 0
  flyway -url=jdbc:postgresql://db/shop clean
  ./mvnw flyway:clean
  liquibase drop-all
  goose -dir migrations postgres "$URL" reset
  migrate -path m -database "$URL" drop -f
  cargo sqlx database reset -y
  npm run db:reset
  make db-reset
harmless: |
  pnpm prisma migrate dev --name reset
  npx prisma migrate reset --help
  npx prisma db push
  pnpm add prisma
  npm run "$script"
  npm run test -- prisma
  npx knex migrate:rollback
  rails db:migrate
  RAILS_ENV=test rails db:reset
  rake -T db:drop
  rails runner 'User.where(spam: true).delete_all'
  python manage.py sqlflush
  python manage.py migrate shop zero --plan
  python "$script" flush
  python -m pytest -k flush
  alembic downgrade -1
  alembic downgrade head:base --sql
  php artisan migrate:fresh --env=testing
  php artisan migrate:status
  php bin/console doctrine:schema:drop --dump-sql
  MIX_ENV=test mix ecto.reset
  dotnet ef database update
  flyway info
  ./mvnw clean install
  migrate -path m -database "$URL" down 1
  supabase stop
  make -n db-reset
  make "$target"
effects:
  python -m venv .env: {writes: [.env]}
