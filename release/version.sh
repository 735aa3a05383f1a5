#!/bin/sh
# Prints the version to release, and fails if the chart or TAG has another.
#
# Usage: version.sh [TAG]
set -eu
cd "$(dirname "$0")/.."

version=$(sed -n 's/^version = "\(.*\)"/\1/p' Cargo.toml)
differs() {
    echo "The version in Cargo.toml is $version, but $1." >&2
    exit 1
}
[ "${1-v$version}" = "v$version" ] || differs "the tag is $1"
for field in version appVersion; do
    grep -qxF "$field: $version" deploy/helm/vacate/Chart.yaml || differs "the chart has another $field"
done
echo "$version"
