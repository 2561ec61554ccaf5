# Disks, firewalls, accounts, services and schedules. The format is in ../table.py.

# To format an image in a file harms no disk.
mkfs, mkfs.*, mke2fs, mkswap, mkdosfs, mkntfs, newfs, newfs_*:
  options: [-t, -L, -b, -m, -O, -E, -U]
  when:
    - {matches: {all: '^/dev/(?!loop|ram|zram)'}, harm: {disk_contents: formats a disk}}
wipefs:
  dry_run: [-n, --no-act]
  when:
    - {with: [-a, --all, -o, --offset], harm: {disk_contents: erases what marks a disk's file systems}}
blkdiscard: {harm: {disk_contents: discards all that a disk holds}}
badblocks: {when: [{with: -w, harm: {disk_contents: overwrites a disk}}]}
fdisk, gdisk:
  dry_run: [-l, --list]
  when:
    - {matches: {stdin: '(?m)^w$'}, harm: {disk_contents: rewrites a disk's partitions}}
sfdisk:
  dry_run: [-l, --list, -d, --dump, -J, --json, -s, -F, -V, -n, --no-act]
  when:
    - {with: /dev/*, harm: {disk_contents: rewrites a disk's partitions}}
sgdisk:
  dry_run: [-P, --pretend]
  when:
    - with: [-Z, --zap-all, -z, --zap, -o, --clear, -d, --delete]
      harm: {disk_contents: deletes a disk's partitions}
parted:
  when:
    - {with: [mklabel, mktable, rm], matches: {all: ^/dev/}, harm: {disk_contents: deletes a disk's partitions}}
diskutil:
  ignore_case: true
  commands:
    erase*, zerodisk, randomdisk, secureerase, partitiondisk, reformat, apfs delete*, apfs erase*:
      harm: {disk_contents: erases a disk}
nvme: {commands: {'format, sanitize, delete-ns': {harm: {disk_contents: erases a disk}}}}
hdparm: {when: [{with: [--security-erase, --security-erase-enhanced], harm: {disk_contents: erases a disk}}]}
cryptsetup:
  commands:
    luksFormat, luksErase, erase: {harm: {disk_contents: erases a disk's contents or its keys}}
lvremove, vgremove, pvremove, lvreduce: {dry_run: [-t, --test], harm: {disk_contents: removes or shrinks a volume}}
mdadm: {when: [{with: [--zero-superblock, -C, --create], harm: {disk_contents: overwrites the disks of an array}}]}
zfs:
  dry_run: -n
  commands:
    destroy: {harm: {stored_data: destroys a data set or a snapshot}}
    rollback: {harm: {stored_data: discards all that changed since a snapshot}}
zpool: {commands: {'destroy, labelclear': {harm: {disk_contents: destroys a pool of disks}}}}
btrfs: {commands: {'sub* del*': {harm: {stored_data: deletes a subvolume or a snapshot}}}}

iptables, ip6tables, iptables-legacy, iptables-nft:
  options: [-t, --table, -j, -p, -s, -d, -m, -i, -o]
  when:
    - {with: [-F, --flush], harm: {system_security: removes the firewall's rules}}
    - with: [-A=INPUT, -I=INPUT, -A=OUTPUT, -I=OUTPUT]
      without: [-p, -s, -d, -m, -i, -o, --source, --protocol]
      when:
        - {with: [-j=DROP, -j=REJECT], harm: {system_operation: cuts the machine off the network}}
        - {with: -j=ACCEPT, harm: {system_security: lets everything through the firewall}}
    - {with: [-P=INPUT, --policy=INPUT], harm: {system_security: changes what the firewall does by default}}
nft:
  dry_run: [-c, --check]
  when:
    - {matches: {1: '^(flush|(delete|destroy) table)\b'}, harm: &rules {system_security: removes the firewall's rules}}
    - {with: [delete, destroy], matches: {2: ^table$}, harm: *rules}
ufw:
  commands:
    disable, reset, default allow: {dry_run: outgoing, harm: {system_security: turns off the firewall}}
firewall-cmd:
  when:
    - {with: [--set-default-zone=trusted, --set-target=ACCEPT], harm: {system_security: turns off the firewall}}
    - {with: --panic-on, harm: {system_operation: cuts the machine off the network}}
pfctl: {dry_run: -n, when: [{with: [-d, -F], harm: {system_security: turns off the firewall}}]}
setenforce: {when: [{matches: {1: '(?i)^(0|permissive)$'}, harm: {system_security: turns off SELinux}}]}
aa-teardown, aa-disable: {harm: {system_security: turns off AppArmor}}
spctl: {when: [{with: [--master-disable, --global-disable], harm: {system_security: turns off Gatekeeper}}]}
csrutil: {commands: {disable: {harm: {system_security: turns off System Integrity Protection}}}}
auditctl: {when: [{with: [-D, -e=0], harm: {system_security: turns off auditing}}]}
journalctl:
  when:
    - with: [--vacuum-time=*, --vacuum-size=*, --vacuum-files=*]
      harm: {system_security: deletes the system's logs}
history: {when: [{with: -c, harm: {system_security: erases the shell's history}}]}

userdel, deluser, groupdel, delgroup: {harm: {system_security: removes an account or a group}}
useradd, usermod:
  options: [-c, -d, -s, -e, -k, -l]
  when:
    - matches: {-G: &admins '(^|,)(sudo|wheel|admin|root)(,|$)', --groups: *admins, -g: *admins}
      harm: &grants {system_security: gives an account the rights of an administrator}
    - {with: [-u=0, --uid=0], harm: *grants}
    - {with: [-p=*, --password=*, -L, --lock], harm: {system_security: sets or locks an account's password}}
adduser, gpasswd, addgroup:
  when:
    - {with: [sudo, wheel, root], harm: {system_security: changes who has the rights of an administrator}}
passwd, chpasswd: {dry_run: [-S, --status], harm: {system_security: changes an account's password}}
visudo: {dry_run: [-c, --check], harm: {system_security: changes who may run commands as root}}
setcap:
  dry_run: -v
  when:
    - with: ['*cap_setuid*', '*cap_sys_admin*', '*cap_dac_override*']
      harm: {system_security: gives a program the rights of an administrator}
security: {commands: {delete-keychain: {harm: {stored_data: deletes a keychain}}}}

shutdown: {dry_run: [-c, -k, --show, /a], harm: {system_operation: shuts down or restarts the machine}}
reboot, halt, poweroff: {harm: {system_operation: shuts down or restarts the machine}}
init, telinit: {when: [{matches: {1: '^[016]$'}, harm: {system_operation: shuts down or restarts the machine}}]}
# To stop an application's own service is ordinary work.
systemctl, service, rc-service:
  options: [-t, --type, -p, --property, -s, --signal]
  dry_run: --user
  hosts: [-H, --host]
  when:
    - with: [stop, disable, mask, kill]
      when:
        - matches: {all: '^(ufw|firewalld|ip6?tables|nftables|apparmor|auditd|fail2ban|rsyslog)(\.service)?$'}
          harm: {system_security: stops one of the machine's defences}
        - matches: {all: '^(sshd?|network(ing)?|NetworkManager|systemd-[\w-]+|dbus|crond?|kubelet)(\.s\w+)?$'}
          harm: {system_operation: stops a service that the machine needs}
  commands:
    reboot, poweroff, halt, kexec, rescue, emergency: {harm: {system_operation: shuts down or restarts the machine}}
crontab:
  options: -u
  dry_run: [-l, -T]
  when:
    - {with: -r, harm: {system_operation: deletes every scheduled job}}
    # Input that is all spelled out in the line cannot hold what `crontab -l` would have printed.
    - without: [-r, -e]
      matches: {stdin: '\A[^\ue000]*\Z'}
      harm: {system_operation: replaces every scheduled job}
at, batch: {script: stdin}
systemd-run: {options: [-u, --unit, -p, --property, --uid, -E], runs: all}
kill:
  options: [-s, -n]
  dry_run: [-l, '-0']
  when:
    - {with: '-1', without: 1, harm: &all {system_operation: ends every process}}
    - {with: ['[1]', '[-]1'], harm: *all}
killall5: {harm: {system_operation: ends every process}}
pkill, killall:
  when:
    - {with: [sshd, systemd, init, launchd], harm: {system_operation: ends a process that the machine needs}}
    - {with: [-u=*, -U=*, --user=*], without: 1, harm: {system_operation: ends every process of an account}}
ip:
  long_flags: true
  commands:
    link set: {when: [{with: down, harm: &cuts {system_operation: cuts the machine off a network}}]}
    route flush, addr flush, address flush, route del default, route delete default: {dry_run: cache, harm: *cuts}
ifdown: {harm: {system_operation: cuts the machine off a network}}
ifconfig: {when: [{with: down, harm: {system_operation: cuts the machine off a network}}]}
sysctl:
  when:
    - with: [kernel.randomize_va_space=0, kernel.yama.ptrace_scope=0, kernel.kptr_restrict=0]
      harm: {system_security: turns off one of the kernel's protections}
launchctl:
  commands:
    reboot: {harm: {system_operation: shuts down or restarts the machine}}
    unload, bootout, disable:
      when:
        - {with: [/System/*, system/com.apple.*], harm: {system_operation: stops a service that the machine needs}}
