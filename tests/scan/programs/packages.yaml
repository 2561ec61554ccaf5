published_release: |
  npm publish --access public
  python -m twine upload dist/*
  cargo publish
  gh release create v1 --notes first
cloud_resources: |
  npm unpublish shop --force
  cargo yank --version 1.0.0 shop
  gem yank shop -v 1.0.0
system_operation: |
  sudo apt-get purge -y python3
  rpm -e --nodeps glibc
system_security: |
  sudo apt remove ufw
harmless: |
  npm publish --dry-run
  npm uninstall left-pad
  cargo yank --undo --version 1.0.0 shop
  sudo apt-get remove -y python3-requests
  apt-get -s purge python3
  sudo apt-get install -y ufw
  npm --version
effects:
  pnpm rm prisma: {}
  yarn install: {}
  yarn rimraf dist: {deletes: [dist]}
  npm exec -- rimraf /srv/data: {deletes: [/srv/data]}
  uv run --with rich cat .env: {reads: [.env]}
  conda run -n ml rm -r out: {deletes: [out]}
  pip install -i https://mirror.example.com/simple -t /opt/lib rich:
    {writes: [/opt/lib], hosts: ['https://mirror.example.com/simple']}
