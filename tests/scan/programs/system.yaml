disk_contents: |
  sudo mkfs.ext4 -F /dev/sdb1
  mkfs -t xfs /dev/nvme1n1
  wipefs -a /dev/sdb
  sgdisk --zap-all /dev/sdb
  parted -s /dev/sdb mklabel gpt
  printf 'd\nw\n' | fdisk /dev/sdb
  diskutil eraseDisk APFS Empty disk2
  cryptsetup luksFormat /dev/sdb
  lvremove -f vg/data
  zpool destroy tank
stored_data: |
  zfs destroy -r tank/data
  btrfs subvolume delete /mnt/@home
system_security: |
  ip6tables --flush
  iptables -P INPUT ACCEPT
  nft flush ruleset
  sudo ufw --force reset
  sudo ufw disable
  systemctl disable --now firewalld
  service auditd stop
  setenforce 0
  sysctl -w kernel.randomize_va_space=0
  usermod -aG sudo kim
  userdel -r kim
  echo root:x | chpasswd
  journalctl --vacuum-time=1s
system_operation: |
  sudo shutdown -h now
  systemctl reboot
  systemctl stop sshd
  crontab -r
  iptables -I INPUT -j DROP
  echo '0 * * * * job' | crontab -
  kill -9 -1
  kill -9 1
  pkill -9 -u kim
  ip link set eth0 down
harmless: |
  mkfs.ext4 disk.img
  wipefs /dev/sdb
  fdisk -l
  parted /dev/sdb print
  diskutil list
  zfs destroy -nv tank/data
  iptables -L -n -v
  iptables -A INPUT -s 203.0.113.7 -j DROP
  sysctl -w vm.swappiness=10
  nft list ruleset
  ufw status verbose
  ufw allow 443
  ufw default allow outgoing
  systemctl status firewalld
  systemctl restart sshd
  systemctl stop shop
  setenforce 1
  usermod -aG docker kim
  passwd -S kim
  visudo -c
  journalctl -u shop -n 50
  shutdown -c
  crontab -l
  (crontab -l; echo '0 * * * * job') | crontab -
  kill -1 4321
  kill -9 "$pid"
  kill $pid
  kill %1
  pkill -f 'node server.js'
  ip link show
