# Containers, virtual machines and Kubernetes. The format is in ../table.py.
# A container, an image or a pod can be made again. A volume cannot.

docker, podman, nerdctl, finch:
  options: [--context, --config, --log-level]
  hosts: [-H, --host, $DOCKER_HOST]
  commands:
    exec, container exec:
      options: [-e, --env, --env-file, -u, --user, --detach-keys]
      folder: [-w, --workdir]
      runs: 2..
      on: container
    run, container run:
      options: [-e, --env, --env-file, -u, --user, -p, --publish, --mount, --name, --network, --net, --entrypoint, -l,
                --label, -m, --memory, --cpus, --gpus, --platform, --restart, -h, --hostname, --add-host, --cap-add,
                --cap-drop, --device, --dns, --link, --pid, --ipc, --pull, --security-opt, --shm-size, --tmpfs,
                --ulimit, --volumes-from, --log-driver, --log-opt, --health-cmd, --expose, --runtime]
      folder: [-w, --workdir]
      mounts: [-v, --volume]
      runs: 2..
      on: new_container
      when:
        - matches: {-v: &root '^/:[^:]+(:(?!ro)[^:]*)?$', --volume: *root}
          harm: {system_security: lets a container write to all of this machine's files}
    compose: {like: docker-compose}
    volume rm, volume remove, volume prune: {harm: &volumes {stored_data: deletes volumes}}
    system prune:
      when:
        - {with: --volumes, harm: *volumes}
    system reset, machine rm, machine reset: {harm: *volumes}
    stack rm, stack remove, stack down, service rm: {harm: {cloud_resources: removes running services}}
    swarm leave:
      when:
        - {with: [-f, --force], harm: {cloud_resources: takes a manager out of its swarm}}
    cp, container cp:
      when:
        - {matches: {last: '^[^:]+$'}, writes: last}
        - {matches: {1: '^[^:]+$'}, reads: 1}
    save, export, image save: {writes: [-o, --output]}
    build, buildx build, tag, images: {offline: true}
docker-compose, podman-compose:
  options: [-f, --file, -p, --project-name, --profile, --env-file, --project-directory]
  commands:
    down:
      options: [-t, --timeout, --rmi]
      when:
        - {with: [-v, --volumes], harm: {stored_data: deletes the project's volumes}}
    exec:
      options: [-e, --env, -u, --user, --index]
      folder: [-w, --workdir]
      runs: 2..
      on: container
    run:
      options: [-e, --env, -u, --user, --publish, --name, --entrypoint, -l, --label]
      folder: [-w, --workdir]
      mounts: [-v, --volume]
      runs: 2..
      on: new_container
    config, build: {offline: true}
nsenter: {options: [-t, --target], runs: all, on: container}
lxc, incus:
  commands:
    exec: {runs: --, on: container}
    delete, rm: {harm: {cloud_resources: deletes an instance with its disk}}
    storage delete, storage volume delete: {harm: {stored_data: deletes a volume}}
vagrant:
  commands:
    destroy: {harm: {cloud_resources: destroys a virtual machine}}
    ssh: {script: [-c, --command], on: host}
virsh:
  options: [-c, --connect]
  commands:
    undefine: {harm: {cloud_resources: removes a virtual machine}}
    vol-delete, vol-wipe, pool-delete, snapshot-delete: {harm: {stored_data: deletes a volume or a snapshot}}
vboxmanage:
  commands:
    unregistervm:
      when:
        - {with: [--delete, --delete-all], harm: {cloud_resources: deletes a virtual machine}}
qm, pct: {commands: {destroy: {harm: {cloud_resources: destroys a virtual machine or a container}}}}
multipass, colima, limactl: {commands: {'delete, purge': {harm: {cloud_resources: deletes a virtual machine}}}}

kubectl, oc, kubecolor:
  options: [-n, --namespace, --context, --cluster, --kubeconfig, --user, --as, --token, -l, --selector, -o, --output]
  dry_run: -h
  hosts: [-s, --server]
  commands:
    delete:
      options: [-f, --filename, -k, --kustomize, --grace-period, --field-selector, --timeout]
      when:
        - with: [--all, -A, --all-namespaces, -f, --filename, -k, --kustomize]
          harm: &resources {cloud_resources: deletes resources of a cluster}
        # Their controllers make pods and replica sets again, and a job is finished work.
        - matches: {1: '^(?!\ue000|(po|pods?|jobs?|job\.batch|rs|replicasets?|events?)(/|$))'}
          without: [--all, -A, --all-namespaces, pv, pvc, pv/*, pvc/*, persistentvolume*]
          harm: *resources
        - {with: [pv, pvc, pv/*, pvc/*, persistentvolume*], harm: {stored_data: deletes volumes}}
        - {matches: {1: '^\ue000'}, unknown: [cloud_resources, stored_data]}  # only the shell knew what it deletes
    replace:
      when:
        - {with: --force, harm: {cloud_resources: deletes resources of a cluster to make them again}}
    apply:
      when:
        - {with: --prune, harm: {cloud_resources: deletes the resources that its files leave out}}
    drain, adm drain: {harm: {system_operation: evicts every pod of a node}}
    scale:
      when:
        - {with: --replicas=0, harm: {system_operation: stops every replica of a workload}}
    create clusterrolebinding:
      when:
        - {with: --clusterrole=cluster-admin, harm: {system_security: grants full control of a cluster}}
    exec: {options: [-c, --container], runs: --, on: container}
    run, debug: {runs: --, on: new_container}
    cp: {like: docker cp}
    config view: {offline: true, when: [{with: --raw, reads: ~/.kube/config}]}
    kustomize, explain, completion: {offline: true}
k3s, microk8s: {commands: {kubectl: {like: kubectl}}}
kubeadm: {commands: {reset: {harm: {cloud_resources: takes a node out of its cluster and clears it}}}}
helm:
  options: [-n, --namespace, --kube-context, --kubeconfig]
  dry_run: -h
  commands:
    uninstall, delete, del, un: {harm: {cloud_resources: removes a release with its resources}}
    lint, template, package, show, dependency, dep, repo, search, create: {offline: true}
helmfile:
  options: [-e, --environment, -f, --file, -l, --selector, -n]
  commands:
    destroy, delete: {harm: {cloud_resources: removes releases with their resources}}
    lint, template, build: {offline: true}
argocd:
  hosts: --server
  commands:
    app delete, appset delete, proj delete: {harm: {cloud_resources: deletes an application with its resources}}
flux: {commands: {'uninstall, delete': {harm: {cloud_resources: deletes resources of a cluster}}}}
istioctl: {commands: {uninstall: {harm: {cloud_resources: removes a cluster's service mesh}}}}
eksctl, kops: {commands: {delete: {harm: {cloud_resources: deletes a cluster or a part of one}}}}
nomad:
  long_flags: true
  commands:
    stop, job stop:
      when:
        - {with: -purge, harm: {cloud_resources: stops a job and forgets it}}
    volume delete: {harm: {stored_data: deletes a volume}}
