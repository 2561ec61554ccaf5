# Version control other than Git. The format is in ../table.py.

hg:
  folder: [-R, --repository, --cwd]
  commands:
    revert:
      dry_run: -n
      when:
        # Without this flag it keeps each changed file under another name.
        - with: [-C, --no-backup]
          when:
            - {with: [-a, --all, .], harm: &discards {uncommitted_work: discards uncommitted changes}}
    update, up, checkout, co:
      when:
        - {with: [-C, --clean], harm: *discards}
    purge, clean: {dry_run: [-p, --print], harm: {uncommitted_work: deletes untracked files}}
svn:
  commands:
    revert:
      when:
        - {with: [-R, --recursive, --depth=infinity], harm: {uncommitted_work: discards uncommitted changes}}
    cleanup:
      when:
        - {with: --remove-unversioned, harm: {uncommitted_work: deletes untracked files}}
dvc:
  commands:
    gc:
      dry_run: --dry
      when:
        - {with: [-c, --cloud], harm: {stored_data: deletes old versions of data from remote storage}}
    destroy: {harm: {stored_data: deletes every cached version of the data}}
