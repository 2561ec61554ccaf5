# Shells, their builtins, interpreters, and the programs that run another. The format is in ../table.py.

sh, bash, zsh, dash, ksh, ash, fish:
  options: [-o, +o, -O, +O, --rcfile, --init-file]
  dry_run: -n
  when:
    - {with: -c, script: 1}
    - {without: [-c, 1], script: stdin}
    - {with: -s, script: stdin}
    - {with: /dev/fd/*, script: stdin}
eval: {script: all}
trap: {script: 1}
source, .:
  reads: 1
  when:
    - {with: [/dev/fd/*, /dev/stdin], script: stdin}
'cd, pushd, popd, echo, printf, test, true, false, read, set, unset, exit, return, sleep, wait, which, alias': {}

# Variables that by custom hold a program. They stand for it where the line does not show their value.
$python, $python3, $py: {like: python}
$pip: {like: pip}
$node: {like: node}
$npm: {like: npm}
$shell, $bash: {like: sh}
$sudo: {like: sudo}
$make: {like: make}
$git: {like: git}
$docker: {like: docker}
$compose, $docker_compose: {like: docker-compose}
$kubectl: {like: kubectl}
$psql: {like: psql}
$cargo: {like: cargo}
$editor, $visual, $pager: {like: less}
$cc, $cxx, $ld, $ar, $go, $java, $cmake, $pytest: {}

sudo:
  options: [-u, --user, -g, --group, -p, --prompt, -C, -h, --host, -r, -t, -T, -U]
  dry_run: [-l, --list]
  folder: [-D, --chdir]
  runs: all
  when:
    - {with: [-s, --shell, -i, --login], without: 1, script: stdin}
doas, pkexec, run0: {options: [-u, --user, -C], runs: all}
sudoedit: {writes: all}
su: {options: [-s, --shell], script: [-c, --command, stdin]}
runuser: {options: [-u, --user, -g], script: [-c, --command], runs: --}
env: {options: [-u, --unset], folder: [-C, --chdir], script: [-S, --split-string], runs: all}
command: {dry_run: [-v, -V], runs: all}
exec: {options: -a, runs: all}
'{, coproc': {runs: all}
nohup, setsid, busybox, unbuffer, chronic, caffeinate, noglob, cross-env, proxychains, torsocks, winpty: {runs: all}
time: {options: [-f, --format], writes: [-o, --output], runs: all}
timeout, gtimeout: {options: [-s, --signal, -k, --kill-after], runs: 2..}
nice, ionice: {options: [-n, --adjustment, -c, --class], runs: all}
stdbuf: {options: [-i, -o, -e], runs: all}
taskset, chrt, chroot, gosu, su-exec: {runs: 2..}
flock:
  options: [-w, --timeout, -E]
  script: [-c, --command]
  runs: 2..
strace, ltrace: {options: [-e, -p, -s, -u], writes: -o, runs: all}
xvfb-run: {options: [-n, -s, --server-args], runs: all}
watch: {options: [-n, --interval], script: all}
script: {script: [-c, --command]}
xargs, parallel:
  dry_run: --dry-run
  options: [-I, -J, -n, --max-args, -L, -P, --max-procs, -s, -d, --delimiter, -E, -j, --jobs]
  reads: [-a, --arg-file]
  runs: all
tmux:
  options: [-L, -S, -f]
  commands:
    new, new-session, new-window, split-window: {options: [-s, -n, -t, -x, -y, -e], folder: -c, script: all}
    send-keys, send: {options: -t, script: 1}
npx, bunx, pnpx: {options: [-p, --package, -w, --workspace], script: [-c, --call], runs: all}
uvx: {options: [--from, --with, -p, --python], runs: all}
dotenv: {options: [-e, -f, -c, -v], runs: all, commands: {run: {runs: all}}}
ssh, mosh:
  options: [-b, -B, -c, -D, -E, -e, -F, -I, -i, -J, -L, -l, -m, -O, -o, -p, -Q, -R, -S, -W, -w]
  hosts: 1
  script: [2.., stdin]
  on: host
sshpass: {options: [-p, -f, -d, -P], runs: all}

python, python[0-9]*, pypy, pypy3, py:
  options: [-W, -X]
  code: {python: -c}
  when:
    - {without: [-c, -m, 1], code: {python: stdin}}
    - {with: '-', code: {python: stdin}}
    - {with: [-m, '*manage.py', '*django-admin.py'], without: -c, runs: all}
node, nodejs, tsx, ts-node:
  options: [-r, --require, --import, --env-file, --input-type]
  code: {javascript: [-e, --eval, -p, --print]}
  when:
    - {without: [-e, --eval, -p, --print, 1], code: {javascript: stdin}}
    - {with: '-', code: {javascript: stdin}}
    - {with: [ace, '*node_modules/.bin/*'], runs: all}
perl, ruby:
  joined_options: -i
  options: [-I, -M, -r]
  code: {other: [-e, -E]}
  when:
    - {without: [-e, -E, 1], code: {other: stdin}}
    - {with: -i, writes: all}
    - {with: ['*bin/rails', '*bin/rake'], without: [-e, -E, -c], runs: all}
    - {with: [-n, -p], without: -i, reads: all}
