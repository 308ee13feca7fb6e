# What Debian's xen service and package scripts would do, then the command server.
set -e
export PATH="/usr/local/bin:$(echo /usr/lib/xen-4*/bin):/usr/sbin:/usr/bin:/sbin:/bin:/opt/busybox"
export HOME=/root LANG=C.UTF-8

modprobe -a xen-privcmd xenfs xen-evtchn xen-gntdev xen-gntalloc \
    virtio_pci virtio_console 9pnet_virtio 9p
mkdir -p /run/xen /run/xenstored /var/lib/xen /var/lib/xenstored /var/log/xen /share /opt/lab/build
mountpoint -q /proc/xen || mount -t xenfs xenfs /proc/xen
mount -t 9p -o trans=virtio,msize=512000 share /share
mount -t 9p -o trans=virtio,msize=512000,ro build /opt/lab/build

xenstored --pid-file /run/xenstored.pid
xen-init-dom0
xenconsoled
exec python3 -m tests.lab.dom0.server
