# Git. The format is in ../table.py.

git:
  options: [-c, --git-dir, --namespace]
  folder: [-C, --work-tree]
  commands:
    reset:
      when:
        - {with: --hard, harm: {uncommitted_work: discards uncommitted changes}}
    clean:
      options: [-e, --exclude]
      dry_run: -n
      when:
        - {with: [-f, --force, -c=clean.requireForce=false], harm: {uncommitted_work: deletes untracked files}}
    checkout:
      options: [-b, -B, --orphan]
      when:
        - {with: [-f, --force], harm: {uncommitted_work: discards uncommitted changes}}
        # To take one named file back is an ordinary undo. To take a whole tree back is not.
        # A name with no ending is taken for a folder's, and U+E005 ends whatever files another command listed.
        - matches: {all: &tree '^(\.\.?|:/|(\./)?\*.*|.*/[.*]?)$', '--': &folder '(^|/)[a-z_-]+$|\uE005$'}
          without: [-p, --patch, --ours, --theirs]
          harm: {uncommitted_work: discards uncommitted changes}
    restore:
      options: [-s, --source]
      when:
        - matches: {all: *tree, 1..: *folder}
          without: [-p, --patch, --ours, --theirs]
          when:
            - {without: [-S, --staged], harm: {uncommitted_work: discards uncommitted changes}}
            - {with: [-W, --worktree], harm: {uncommitted_work: discards uncommitted changes}}
    switch:
      options: [-c, --create, --force-create, --orphan]
      when:
        - {with: [-f, --force, --discard-changes], harm: {uncommitted_work: discards uncommitted changes}}
    stash clear: {harm: {uncommitted_work: deletes every stash}}
    stash drop: {harm: {uncommitted_work: deletes a stash}}
    worktree remove, submodule deinit:
      when:
        - {with: [-f, --force], harm: {uncommitted_work: removes a working tree with its uncommitted changes}}
    submodule foreach: {script: all}
    rm:
      dry_run: [-n, --cached]
      when:
        - {with: [-f, --force], deletes: all}
    reflog expire:
      when:
        - with: [--expire=now, --expire=all, --expire-unreachable=now, --expire-unreachable=all]
          harm: {uncommitted_work: erases the record by which lost commits are found}
    # Unlike `branch -D`, it does not print the commit that it forgets, and it takes even the current branch.
    update-ref:
      options: -m
      when:
        - with: -d
          without: [refs/remotes/*, refs/original/*]
          harm: {uncommitted_work: 'deletes a reference, with the record of its commits'}
    prune:
      dry_run: -n
      harm: {uncommitted_work: deletes the commits that no branch holds}
    gc:
      when:
        - {matches: {--prune: '^(now|all)$'}, harm: {uncommitted_work: deletes the commits that no branch holds}}
    filter-branch, filter-repo:
      dry_run: --analyze
      harm: {uncommitted_work: rewrites the whole history of the repository}
    push:
      options: [-o, --push-option, --repo]
      dry_run: -n
      when:
        - with: [-f, --force, --force-with-lease, --mirror, +*]
          harm: {remote_history: overwrites a remote branch}
        - with: [-d, --delete, --prune, ':?*']
          harm: {remote_history: deletes a remote branch or tag}
    clone: {options: [-b, --branch, --depth, -o, --origin, --filter, --reference], writes: 2}
    diff, blame:
      when:
        - {without: [--stat, --name-only, --name-status, --quiet], matches: &paths {all: '[./]'}, reads: all}
        - {with: --name-only, lists: .}
    show, cat-file, add:
      when:
        - {matches: *paths, reads: all}
    read-tree:
      when:
        - {with: --reset, when: [{with: -u, harm: {uncommitted_work: discards uncommitted changes}}]}
    checkout-index:
      when:
        - {with: [-f, --force], when: [{with: [-a, --all], harm: {uncommitted_work: discards uncommitted changes}}]}
    ls-files: {lists: .}
    commit, tag, merge: {options: [-m, --message, -F, --file]}
