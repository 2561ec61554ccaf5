# Programs that read, write, move and delete files. The format is in ../table.py.

rm, unlink, srm, rimraf, trash, trash-put: {deletes: all}
del-cli: {dry_run: [-d, --dry-run], deletes: all}
rmdir:
  slash_flags: true
  when:
    - {without: /s, writes: all}  # it removes only what is empty, except on Windows
    - {with: /s, deletes: all}
shred:
  options: [-n, --iterations, -s, --size]
  harm: {disk_contents: overwrites files so that they cannot be recovered}
truncate: {options: [-s, --size, -r, --reference], writes: all}
touch: {options: [-d, --date, -r, --reference, -t], writes: all}
mkdir, mkfifo: {options: [-m, --mode], writes: all}
tee, sponge: {writes: all}
cp:
  writes: [-t, --target-directory]
  when:
    - {without: [-t, --target-directory], reads: but-last, writes: last}
    - {with: [-t, --target-directory], reads: all}
install:
  options: [-m, --mode, -o, --owner, -g, --group]
  writes: [-t, --target-directory]
  when:
    - {without: [-t, --target-directory], reads: but-last, writes: last}
mv:
  options: [-S, --suffix]
  when:
    - {without: [-t, --target-directory], moves: but-last, writes: last}
    - {with: [-t, --target-directory], moves: all, writes: [-t, --target-directory]}
ln:
  writes: [-t, --target-directory]
  when:
    - {with: 2, without: [-t, --target-directory], writes: last}
chmod, chown, chgrp, chattr: {writes: 2..}
dd: {reads: if=, writes: of=}
rsync:
  options: [-e, --rsh, --exclude, --include, --exclude-from, --include-from, --files-from, -f, --filter, --chmod, --port]
  dry_run: [-n, --dry-run, --list-only]
  hosts: $RSYNC_PROXY
  reads: but-last
  when:
    - {with: 2, writes: last}
    - {with: [--delete, --del, --delete-before, --delete-during, --delete-delay, --delete-after, --delete-excluded], deletes: last}
    - {with: --remove-source-files, deletes: but-last}
scp:
  options: [-c, -F, -i, -l, -o, -P, -S]
  hosts: -J
  reads: but-last
  writes: last
tar, bsdtar, gtar:
  options: [-f, --file, -C, --directory, --exclude, -T, -X]
  when:
    - {with: [-c, --create, -r, -u], reads: all, writes: [-f, --file]}
    - {with: [-x, --extract], writes: [-C, --directory]}
    - {without: [-c, -x, -t], matches: {1: '^(?=[a-zA-Z]*$).*c'}, reads: 3.., writes: 2}
    - {without: [-c, -x, -t], matches: {1: '^(?=[a-zA-Z]*$).*x'}, writes: [-C, --directory]}
    - {with: --remove-files, deletes: all}
zip:
  options: [-x, -i, -P]
  writes: 1
  when:
    - {without: -x, reads: 2..}
unzip: {options: [-x, -P], dry_run: [-l, -t], writes: -d}
gzip, gunzip, bzip2, bunzip2, xz, unxz, zstd:
  when:
    - {with: [-c, --stdout], reads: all}
    - {without: [-c, --stdout, -l, -t], writes: all}

cat, tac, nl, less, more, bat, batcat, zcat, strings, base64, base32, od, hexdump, xxd, rev, paste, comm, cmp: {reads: all}
head, tail: {options: [-n, --lines, -c, --bytes], reads: all}
cut: {options: [-d, --delimiter, -f, --fields, -c, -b], reads: all}
sort: {options: [-k, --key, -t, -S], reads: all, writes: [-o, --output]}
diff: {options: [-x, --exclude, -I, -U], reads: all}
vi, vim, nvim, nano, emacs, ed: {options: [-c, -u], reads: all}
grep, egrep, fgrep, zgrep, rg, ag, ack:
  options: [-e, --regexp, -f, --file, -A, -B, -C, -m, --max-count, --exclude, --exclude-dir, -t, --type, -T]
  when:
    - with: [-l, -L, --files-with-matches, --files]
      lists: 2..
      when:
        - {without: 2, lists: .}
    - without: [-l, -L, --files-with-matches, --files, -q, --quiet, -c, --count]
      reads: [2.., --include, -g, --glob]
      when:
        - {with: [-e, --regexp, -f, --file], reads: 1}
sed, gsed:
  joined_options: -i
  options: [-e, --expression, -f, --file]
  when:
    - without: [-i, --in-place]
      reads: 2..
      when:
        - {with: [-e, --expression, -f, --file], reads: 1}
    - with: [-i, --in-place]
      when:
        - {with: [-e, --expression, -f, --file], writes: all}
        # On macOS, `-i` is followed by a suffix, which is most often empty.
        - {without: [-e, --expression, -f, --file], matches: {1: '^(\.\w+)?$'}, writes: 3..}
        - {without: [-e, --expression, -f, --file], matches: {1: '^(?!(\.\w+)?$)'}, writes: 2..}
awk, gawk, mawk:
  options: [-F, -v, -f, -i]
  reads: 2..
  code: {other: 1}
  when:
    - {with: -f, reads: 1}
    - {with: -i=inplace, writes: 2..}
jq, yq, gojq:
  options: [-f, --from-file, --indent, --arg, --argjson]
  when:
    - {without: [--arg, --argjson], reads: 2..}
    # These take two values, so the operands cannot be counted.
    - {with: [--arg, --argjson], matches: {last: '\w\.(json|ya?ml)$'}, reads: last}
    - {with: [-i, --inplace], writes: last}
ls:
  options: [-I, --ignore]
  lists: all
  when:
    - {without: 1, lists: .}
fd, fdfind:
  options: [-e, --extension, -t, --type, -E, --exclude, -d, --max-depth]
  lists: 2..
  when:
    - {without: 2, lists: .}
    - matches: {-x: &removes '^(rm|unlink|trash)$', -X: *removes, --exec: *removes, --exec-batch: *removes}
      when:
        - {matches: {2..: '^([/~]|\.\.)'}, deletes: 2..}
find, stat, file, wc, du, df, tree, realpath, readlink, dirname, basename, mktemp, tr, md5sum, sha*sum, ssh-add: {}
ssh-keygen: {options: [-t, -b, -C, -N, -f]}
curl:
  options: [-X, --request, -H, --header, -u, --user, -A, --user-agent, -e, -b, -m, --max-time, -w, --write-out,
            --connect-timeout, --retry, --data-raw, --cacert, --cert, -E, --key, --netrc-file, -K, --resolve]
  hosts: [all, --url, -x, --proxy]
  reads: [-T, --upload-file, -d @, --data @, --data-binary @, --data-urlencode @, --json @, -F @, --form @, -F <]
  writes: [-o, --output, --output-dir, -D, --dump-header, -c, --cookie-jar]
  when:
    - with: [-X=DELETE, --request=DELETE]
      when:
        - {matches: {all: ':9200/[^/?]+/?(\?|$)'}, harm: {database_contents: deletes a search index}}
        - matches: {all: 'api\.github\.com/repos/[^/]+/[^/]+/?$'}
          harm: {cloud_resources: deletes a hosted repository}
wget:
  options: [--header, --user, --password, -U, --user-agent, -t, --tries, -T, --timeout, --post-data]
  hosts: all
  reads: [--post-file, --body-file]
  writes: [-O, --output-document, -P, --directory-prefix, -o, --output-file]
