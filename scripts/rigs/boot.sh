#!/bin/bash
# Becomes the systemd of ROOT. scripts/check_systemd starts this as process 1 of new namespaces.
# usage: boot.sh ROOT RUN_FOLDER
set -euo pipefail
(($$ == 1)) || exit 2
base=$1 run=$2

# The cached root stays clean, and what a boot writes is there for the next.
mount -t overlay overlay -o "lowerdir=$base,upperdir=$run/changes,workdir=$run/work" "$run/root"
cd "$run/root"
mkdir -p rig old-root
mount --bind "$run/rig" rig

# The kernel is the host's, so nothing of early boot may run, and its settings are read-only.
rm -rf {etc,lib,usr/lib}/systemd/system/{sysinit,local-fs,timers,getty}.target.wants
ln -sf /dev/null etc/systemd/system/modprobe@.service
mount -t proc proc proc
mount --bind -o ro proc/sys proc/sys
mount -t sysfs -o ro sysfs sys
mount -t cgroup2 cgroup2 sys/fs/cgroup
mount -t tmpfs -o mode=755 tmpfs run
mount -t tmpfs -o mode=755 tmpfs dev
for device in null zero full random urandom; do cp -a "/dev/$device" dev/; done
mkdir dev/pts dev/shm
mount -t devpts -o newinstance,ptmxmode=666 devpts dev/pts
ln -s pts/ptmx dev/ptmx

printf '[global]\nno-index = true\nfind-links = /rig/wheels\n' >etc/pip.conf
cat >etc/systemd/system/rig.service <<'END'
[Unit]
Wants=multi-user.target systemd-journald.service dbus.service
After=multi-user.target systemd-journald.service dbus.service
SuccessAction=exit-force
FailureAction=exit-force

[Service]
ExecStart=/bin/bash /rig/checkout/scripts/rigs/scenario.sh
END

pivot_root . old-root
umount --lazy /old-root
# As on a real system, or credentials would not reach the services.
mount --make-rshared /
exec setpriv --bounding-set -sys_module,-sys_time,-sys_rawio,-syslog \
    env -i container=rig /lib/systemd/systemd --unit=rig.service
