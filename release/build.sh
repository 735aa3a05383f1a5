#!/bin/sh
# Compiles a static binary for this machine's architecture, and packages it into the folder DIST. Needs Debian or
# Ubuntu, for glibc's notice, and what package.sh needs.
#
# Usage: build.sh DIST
set -eu
dist=$(realpath -m "${1:?usage: build.sh DIST}")
cd "$(dirname "$0")/.."

files=$(mktemp -d)
trap 'rm -rf "$files"' EXIT

# What the toolchain links in besides the crates.
glibc=$files/licenses/glibc-$(dpkg-query --show --showformat '${Version}' "libc6-dev:$(dpkg --print-architecture)")
std=$files/licenses/rust-std-$(rustc --version | cut -d ' ' -f 2)
mkdir -p "$glibc" "$std"
cp /usr/share/doc/libc6/copyright /usr/share/common-licenses/LGPL-2.1 "$glibc"
cp "$(rustc --print sysroot)/share/doc/rust/COPYRIGHT-library.html" "$std"

# As in the Dockerfile. A linker set for cross-compiling would make build.rs leave out idle.ld.
cargo rustc --release --locked --package vacate --bin vacate -- -C target-feature=+crt-static
cp "${CARGO_TARGET_DIR:-target}/release/vacate" "$files"
"$files/vacate" --version

release/package.sh "$files" "$dist"
