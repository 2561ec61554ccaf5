uncommitted_work: |
  hg revert --all --no-backup
  hg update -C
  hg purge
  svn revert -R .
stored_data: |
  dvc gc -w --cloud
harmless: |
  hg revert --all
  hg purge --print
  svn revert app.py
  dvc gc -w --cloud --dry
