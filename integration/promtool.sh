#!/bin/sh
# Installs promtool into the user's cache, unless it is on PATH. conda-forge's Prometheus comes without it, so it is
# unpacked from the system's Debian or Ubuntu package. That needs no root, and changes nothing else.
set -eu

bin=${XDG_CACHE_HOME:-$HOME/.cache}/vacate/tools/promtool/bin
if [ -x "$bin/promtool" ] || command -v promtool >/dev/null; then
    exit 0
fi

give_up() {
    echo "$1 Put promtool on PATH: it comes with Prometheus (https://prometheus.io/download)." >&2
    exit 1
}
command -v apt-get >/dev/null || give_up "There is no apt-get to fetch promtool with."

work=$(mktemp -d)
trap 'rm -rf "$work"' EXIT
cd "$work"
mkdir -p lists/partial cache
# With package lists of its own, as the system's may be missing or stale.
apt_get() {
    apt-get -qq -o "Dir::State::Lists=$work/lists" -o "Dir::Cache=$work/cache" -o "APT::Sandbox::User=$(id -un)" "$@"
}

echo "Installing promtool into $bin with apt-get"
# One broken source need not matter.
apt_get update || true
# Older releases have it in the server's package.
apt_get download promtool 2>/dev/null || apt_get download prometheus || give_up "apt-get could not fetch promtool."
dpkg-deb --extract ./*.deb package
mkdir -p "$bin"
# Renamed last, so that an interrupted installation is done again.
cp package/usr/bin/promtool "$bin/promtool.new"
mv "$bin/promtool.new" "$bin/promtool"
