#!/bin/sh
# Installs the archive that `make offline` put this script in. Needs no pip, network or compiler.
# Usage: install.sh [PREFIX [BIN]]
set -eu

here=$(cd "$(dirname "$0")" && pwd)
prefix=${1:-/opt/unikprof}
bin=${2:-/usr/local/bin}
python=python$(cat "$here/python-version")

fail() {
    echo "install.sh: $*" >&2
    exit 1
}

command -v "$python" >/dev/null ||
    fail "this archive is for $python, but this machine has $(python3 -V). Use the archive for that"
case $prefix in /*) ;; *) fail "give the prefix as an absolute path" ;; esac
[ ! -e "$prefix" ] || [ -e "$prefix/bin/unikprof-agent" ] ||
    fail "$prefix exists and does not hold unikprof. Name another prefix"
(cd "$here" && sha256sum -c SHA256SUMS >/dev/null) || fail "the archive is damaged. Copy it again"

umask 022
"$python" -m venv --clear --without-pip "$prefix"
packages=$("$prefix/bin/python" -c 'import sysconfig; print(sysconfig.get_path("purelib"))')
cp -R "$here/packages/." "$packages"
# Nobody but root can write the bytecode later, and without it every start is slow.
"$prefix/bin/python" -m compileall -q "$packages"
printf '#!%s\nfrom agent.cli.main import main\nmain()\n' "$prefix/bin/python" \
    >"$prefix/bin/unikprof-agent"
chmod 755 "$prefix/bin/unikprof-agent"
mkdir -p "$bin"
ln -sf "$prefix/bin/unikprof-agent" "$bin/unikprof-agent"
echo "Installed $bin/unikprof-agent. To remove it, delete that link and $prefix."
