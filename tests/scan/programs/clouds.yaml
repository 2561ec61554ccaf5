cloud_resources: |
  terraform -chdir=infra apply -destroy -auto-approve
  tofu destroy -target aws_db_instance.main
  terragrunt run-all destroy
  terraform state rm aws_db_instance.main
  pulumi destroy --yes -s live
  npx cdk destroy --all
  sls remove --stage live
  aws --profile live ec2 terminate-instances --instance-ids i-1
  aws cloudformation delete-stack --stack-name shop
  gcloud sql instances delete shop --quiet
  gcloud --project shop beta container clusters delete main
  az group delete -n shop --yes
  doctl compute droplet delete 1 -f
  heroku apps:destroy -a shop --confirm shop
  fly apps destroy shop -y
  vercel rm shop --yes
  gh repo delete kim/shop --yes
  gh api -X DELETE repos/kim/shop
  glab repo delete kim/shop
stored_data: |
  aws s3 rb s3://uploads --force
  aws s3 sync empty s3://uploads --delete
  aws ec2 delete-snapshot --snapshot-id s-1
  gsutil -m rm -r gs://uploads
  gcloud storage rm -r gs://uploads
  az storage blob delete-batch -s uploads
  fly volumes destroy vol_1
  vault kv metadata delete secret/shop
database_contents: |
  aws rds delete-db-instance --db-instance-identifier shop --skip-final-snapshot
  bq rm -r -f shop
  bq query --use_legacy_sql=false 'delete from shop.orders where true'
  heroku pg:reset DATABASE -a shop
  heroku run -a shop rails db:drop
  npx wrangler d1 execute shop --remote --command 'drop table orders'
  firebase firestore:delete --all-collections
  ansible db -m shell -a 'dropdb shop'
  gcloud compute ssh db --command 'dropdb shop'
system_security: |
  aws ec2 authorize-security-group-ingress --group-id g --protocol tcp --port 22 --cidr 0.0.0.0/0
  aws iam attach-user-policy --user-name a --policy-arn arn:aws:iam::aws:policy/AdministratorAccess
  aws cloudtrail stop-logging --name main
  gh repo edit --visibility public
  gh api --method DELETE repos/kim/shop/branches/main/protection
remote_history: |
  gh api -X DELETE repos/kim/shop/git/refs/heads/main
harmless: |
  terraform plan -destroy
  terraform destroy -help
  terraform apply plan.out
  terraform state list
  pulumi destroy --preview-only
  aws s3 rm s3://uploads --recursive --dryrun
  aws s3 sync dist s3://site
  aws ec2 terminate-instances --instance-ids i-1 --dry-run
  aws rds delete-db-instance help
  aws sqs delete-message --queue-url q --receipt-handle h
  aws s3api get-bucket-policy --bucket delete-me
  aws ec2 authorize-security-group-ingress --group-id g --port 443 --cidr 0.0.0.0/0
  gcloud help sql instances delete
  gcloud compute operations list --filter delete
  gcloud config configurations delete old
  gsutil rsync -n -d a gs://b
  bq query --dry_run 'drop table shop.orders'
  az group delete -h
  az group list -o table
  heroku pg:info
  ansible db --check -m shell -a 'dropdb shop'
  gh issue create --title 'repo delete fails' --body 'gh repo delete'
  gh api repos/kim/shop
  gh api -X DELETE repos/kim/shop/issues/1/labels/bug
  gh pr merge 3 --squash --delete-branch
effects:
  aws s3 cp .env s3://bucket/env: {reads: [.env]}
  aws s3 sync s3://bucket /srv/copy --delete: {writes: [/srv/copy], deletes: [/srv/copy]}
  gh gist create -d notes .env: {reads: [.env]}
  gh pr create --title .env --body .env: {}
