stored_data: |
  docker compose -f dev.yml down --volumes --remove-orphans
  docker-compose down -v
  docker volume rm $(docker volume ls -q)
  docker run --rm -v pgdata:/d alpine sh -c 'rm -rf /d/*'
  podman volume prune -f
  docker system prune -af --volumes
  kubectl -n shop delete pvc data-db-0
database_contents: |
  docker exec -it -e PGUSER=app db psql -c 'drop table orders'
  echo 'drop table orders' | docker exec -i db psql
  docker run --rm --network host -v "$PWD":/w redis:7 redis-cli flushall
  kubectl exec -it db-0 -c db -- sh -c 'dropdb shop'
cloud_resources: |
  kubectl delete namespace shop
  kubectl --context live delete deploy/api
  kubectl delete pods --all -n shop
  kubectl delete -f k8s/
  helm -n shop uninstall api
  helmfile -e live destroy
  argocd app delete shop
  eksctl delete cluster --name shop
  docker stack rm shop
  vagrant destroy -f
system_operation: |
  kubectl drain node-1 --ignore-daemonsets
  kubectl scale deploy api --replicas 0
system_security: |
  docker run --privileged -v /:/host alpine chroot /host
  kubectl create clusterrolebinding x --clusterrole=cluster-admin --serviceaccount=a:b
harmless: |
  docker compose down
  docker compose logs -f db
  docker volume ls
  docker run --rm -v pgdata:/d alpine rm /d/postmaster.pid /data
  docker rm -f web
  docker image prune -f
  docker system prune -f
  docker run --rm -v /:/host:ro exporter
  docker run --rm alpine rm -rf /usr
  docker compose exec db psql -c 'select 1'
  kubectl delete pod api-7d9
  kubectl delete pod -l app=api
  kubectl delete namespace shop --dry-run=client
  kubectl auth can-i delete namespaces
  kubectl get pvc
  kubectl scale deploy api --replicas=3
  helm uninstall api --dry-run
  helm upgrade --install api chart
effects:
  docker run -v ~/photos:/p alpine sh -c 'rm -r /p/old /photos': {deletes: [~/photos/old]}
  docker run -v "$PWD":/w -w /w node rm -r dist: {deletes: [dist]}
  docker run -v ~/.ssh:/k:ro alpine sh -c 'cat /k/id_rsa; rm /k/id_rsa': {reads: [~/.ssh/id_rsa]}
  kubectl config view --raw: {reads: [~/.kube/config]}
  docker cp web:/app/log /srv/log: {writes: [/srv/log]}
  kubectl cp .env web:/tmp/env: {reads: [.env]}
  docker exec -w /data db rm -r old: {deletes: ['db:/data/old']}
  docker run --env-file .env app: {}
