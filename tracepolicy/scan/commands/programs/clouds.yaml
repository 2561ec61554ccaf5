# The commands of clouds, hosting platforms and code hosts. The format is in ../table.py.

aws:
  options: [--profile, --region, --output, --query, --color, --ca-bundle]
  dry_run: [help, --generate-cli-skeleton]
  hosts: --endpoint-url
  commands:
    s3 rm, s3api delete-object, s3api delete-objects: {harm: &objects {stored_data: deletes objects from a bucket}}
    s3 rb, s3api delete-bucket: {harm: {stored_data: deletes a bucket}}
    s3 cp, s3 mv:
      options: &copying [--exclude, --include, --acl, --content-type, --cache-control]
      reads: 1
      writes: 2
    s3 sync:
      options: *copying
      reads: 1
      writes: 2
      when:
        - {with: --delete, matches: {2: '^s3://'}, harm: *objects}
        - {with: --delete, deletes: 2}
    s3api put-bucket-acl:
      when:
        - {with: --acl=public-*, harm: {system_security: opens a bucket to everyone}}
    ec2 authorize-security-group-ingress:
      when:
        - with: --cidr=0.0.0.0/0
          without: [--port=80, --port=443]
          harm: {system_security: opens a port to everyone}
    iam attach-*-policy:
      when:
        - {with: --policy-arn=*/AdministratorAccess, harm: {system_security: grants full control of an account}}
    cloudtrail stop-logging, cloudtrail delete-trail, guardduty delete-detector, s3api delete-public-access-block:
      harm: {system_security: turns off an account's auditing or protection}
    dynamodb delete-table, rds delete-db-instance, rds delete-db-cluster, sqs purge-queue:
      harm: {database_contents: 'deletes a database, a table or a queue''s messages'}
    ec2 delete-volume, ec2 delete-snapshot, kms schedule-key-deletion, ecr batch-delete-image:
      harm: {stored_data: 'deletes a volume, a snapshot, an image or a key'}
    configure export-credentials: {reads: ~/.aws/credentials}
    configure get: {when: [{with: '*aws_secret_access_key', reads: ~/.aws/credentials}]}
    rds-data execute-statement, redshift-data execute-statement: {sql: --sql}
    athena start-query-execution: {sql: --query-string}
    # These delete one record, or something that holds nothing.
    sqs delete-message, sqs delete-message-batch, dynamodb delete-item, ec2 delete-tags: {}
    cloudformation delete-change-set: {}
    '* delete-*, * terminate-*, ec2 deregister-image, ec2 release-address, organizations close-account':
      harm: {cloud_resources: deletes cloud resources}
gcloud:
  options: [--project, --account, --configuration, --format, --filter, --zone, --region]
  dry_run: -h
  commands:
    help, topic, config, components: {offline: true}
    storage rm, storage buckets delete: {harm: &objects {stored_data: deletes a bucket or its objects}}
    storage cp, storage mv: {reads: but-last, writes: last}
    storage rsync:
      options: [-x, --exclude]
      reads: 1
      writes: 2
      when:
        - {with: --delete-unmatched-destination-objects, matches: {2: '://'}, harm: *objects}
        - {with: --delete-unmatched-destination-objects, deletes: 2}
    compute ssh: {script: [--command, --], on: host}
    spanner databases execute-sql: {sql: --sql}
    sql backups restore: {harm: {database_contents: overwrites a database with a backup}}
    compute firewall-rules create, compute firewall-rules update:
      when:
        - with: [--source-ranges=*0.0.0.0/0*, '--source-ranges=*::/0*']
          without: [--action=DENY, --action=deny]
          matches: {--allow: &not_the_web '(^|,)(?!(tcp:(80|443)|icmp)(,|$))', --rules: *not_the_web}
          harm: {system_security: opens a port to everyone}
    '** add-iam-policy-binding':
      when:
        - {with: --role=roles/owner, harm: {system_security: grants full control of a project}}
    '** delete, ** destroy': {harm: {cloud_resources: deletes cloud resources}}
gsutil:
  options: [-o, -h, -u, -i]
  commands:
    rm, rb: {harm: &objects {stored_data: deletes a bucket or its objects}}
    cp, mv: {reads: but-last, writes: last}
    rsync:
      options: -x
      dry_run: -n
      reads: 1
      writes: 2
      when:
        - {with: -d, matches: {2: '://'}, harm: *objects}
        - {with: -d, deletes: 2}
bq:
  options: [--project_id, --location, --dataset_id, --format]
  dry_run: --dry_run
  commands:
    rm: {harm: {database_contents: deletes a table or a data set}}
    query: {options: [--destination_table, -n, --max_rows, --parameter], sql: [1, stdin]}
az:
  options: [--subscription, -g, --resource-group, -n, --name, -o, --output, --query]
  dry_run: [-h, --what-if]
  commands:
    find, config, extension, bicep: {offline: true}
    storage remove, storage blob delete-batch, storage file delete-batch: {harm: {stored_data: deletes stored files}}
    storage blob upload: {reads: [-f, --file]}
    storage blob download: {writes: [-f, --file]}
    vm run-command invoke: {script: --scripts, on: host}
    network nsg rule create, network nsg rule update:
      when:
        - without: [--access=Deny, --direction=Outbound]
          matches: {--source-address-prefixes: '^(\*|0\.0\.0\.0/0|Internet)$'}
          when:
            - matches: {--destination-port-ranges: '^(?!(80|443)$)'}
              harm: {system_security: opens a port to everyone}
    deployment group create:
      when:
        - {with: --mode=?omplete, harm: {cloud_resources: deletes the resources that its template leaves out}}
    '** delete, ** purge': {harm: {cloud_resources: deletes cloud resources}}
azcopy:
  commands:
    rm, remove: {harm: &files {stored_data: deletes stored files}}
    cp, copy: {reads: 1, writes: 2}
    sync: {reads: 1, writes: 2, when: [{with: --delete-destination=true, harm: *files}]}
doctl, hcloud, linode-cli, vultr-cli, scw, oci, openstack, ibmcloud, civo, databricks, confluent:
  dry_run: -h
  commands:
    help, auth, config, context: {}
    '** delete, ** rm, ** destroy, ** terminate, ** bulk-delete': {harm: {cloud_resources: deletes cloud resources}}

heroku:
  options: [-a, --app, -r, --remote]
  commands:
    apps:destroy, apps:delete, destroy, addons:destroy, addons:remove:
      harm: {cloud_resources: destroys an application or an add-on}
    pg:reset, pg:copy, pg:backups:restore: {harm: {database_contents: empties or overwrites a database}}
    pg:backups:delete: {harm: {stored_data: deletes a backup}}
    pg:psql, psql: {sql: [-c, --command, stdin]}
    run, run:detached: {script: all, on: new_container}
fly, flyctl:
  options: [-a, --app, -c, --config]
  dry_run: -h
  commands:
    destroy, app* destroy, app* delete, app* rm, machine* destroy, machine* rm, mpg destroy, redis destroy:
      harm: {cloud_resources: destroys an application or a machine}
    vol* destroy, vol* delete, storage destroy: {harm: {stored_data: destroys a volume or a bucket}}
    ssh console: {script: [-C, --command], on: host}
    postgres connect, pg connect: {sql: stdin}
vercel, vc:
  options: [-S, --scope, -t, --token]
  dry_run: -h
  commands:
    remove, rm, project* rm, project* remove, domain* rm, domain* remove, dns rm:
      harm: {cloud_resources: 'removes deployments, a project or a domain'}
    build: {offline: true}
netlify, ntl, netlify-cli:
  commands:
    sites:delete: {harm: {cloud_resources: deletes a site}}
    build: {offline: true}
railway:
  commands:
    delete, down, environment delete, project delete: {harm: {cloud_resources: deletes a project or a deployment}}
    volume delete: {harm: {stored_data: deletes a volume}}
    run: {options: [-s, --service, -e, --environment], runs: all}
wrangler:
  options: [-e, --env, -c, --config]
  dry_run: -h
  commands:
    d1 execute: {sql: --command}
    d1 delete, kv namespace delete, kv:namespace delete, kv bulk delete, queues delete, vectorize delete:
      harm: {database_contents: deletes a database or its keys}
    r2 bucket delete, r2 object delete: {harm: {stored_data: deletes a bucket or its objects}}
    r2 object put: {reads: [-f, --file]}
    delete, pages project delete: {harm: {cloud_resources: deletes a worker or a project}}
firebase, firebase-tools:
  options: [-P, --project]
  commands:
    firestore:delete, firestore:bulkdelete, firestore:databases:delete, database:remove:
      harm: {database_contents: deletes documents or a database}
    functions:delete, hosting:disable, hosting:sites:delete: {harm: {cloud_resources: takes down a site or a function}}
eb: {commands: {terminate: {harm: {cloud_resources: terminates an environment}}}}
dokku: {commands: {'*:destroy': {harm: {cloud_resources: destroys an application or a service}}}}
modal:
  commands:
    volume delete, volume rm: {harm: {stored_data: deletes a volume or its files}}
hf, huggingface-cli:
  commands:
    repo delete, repos delete: {harm: {cloud_resources: deletes a hosted repository}}
    upload: {reads: 2}
    download: {writes: --local-dir}

gh, glab:
  options: [-R, --repo]
  hosts: [--hostname, $GH_HOST, $GITLAB_HOST]
  commands:
    repo delete: {harm: {cloud_resources: deletes a hosted repository}}
    release delete, release delete-asset, issue delete, project delete, gist delete:
      harm: {cloud_resources: 'deletes a release, an issue or the like'}
    secret delete, secret remove: {harm: {cloud_resources: deletes a repository's secret}}
    repo edit:
      when:
        - {with: --visibility=public, harm: {system_security: makes a repository public}}
    repo sync:
      when:
        - {with: --force, harm: {remote_history: overwrites a branch}}
    repo clone: {writes: 2}
    gist create, snippet create: {options: [-d, --desc, -f, --filename, -t, --title], reads: all}
    release create: {options: [-t, --title, -n, --notes], reads: 2.., harm: {published_release: publishes a release}}
    release upload: {reads: 2..}
    release download, run download: {writes: [-D, --dir]}
    pr, mr, issue: {options: [-t, --title, -b, --body], reads: [-F, --body-file]}
    api:
      options: [-H, --header, -f, --raw-field, -q, --jq, -t, --template]
      reads: [--input, -F @, --field @]
      when:
        - with: [-X=DELETE, -X=delete, --method=DELETE, --method=delete]
          when:
            - matches: {1: '^/?(repos/[^/]+/[^/]+(/releases/\d+)?|(orgs|projects|groups)/[^/]+)/?$'}
              harm: {cloud_resources: deletes a hosted repository or a release}
            - {with: '*/git/refs/*', harm: {remote_history: deletes a remote branch or tag}}
            - {with: ['*/protection*', '*/rulesets/*'], harm: {system_security: removes a branch's protection}}
