#!/bin/busybox sh
# The Linux guest's first process. It runs each line that comes in on its console.
/bin/busybox --install -s /bin
mount -t proc proc /proc
mount -t sysfs sysfs /sys
mount -t devtmpfs devtmpfs /dev
ip link set lo up
echo 1000000 > /proc/sys/net/core/optmem_max
stty -echo
echo "guest is ready"
while read -r line; do
    eval "$line"
    echo "guest is ready"
done
