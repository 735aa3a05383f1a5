#!/bin/sh
# Writes the archive and the bill of materials of the static binary FILES/vacate into the folder DIST. The archive holds
# all of FILES, the bill and the crates' licence notices. Needs cargo, jq and readelf.
#
# Usage: package.sh FILES DIST
set -eu
usage='usage: package.sh FILES DIST'
files=$(realpath "${1:?$usage}")
dist=$(realpath -m "${2:?$usage}")
cd "$(dirname "$0")/.."

fail() {
    echo "$1" >&2
    exit 1
}

headers=$(LC_ALL=C readelf --file-header --program-headers "$files/vacate")
case $headers in
*INTERP*) fail "$files/vacate is linked dynamically." ;;
*X86-64*) arch=amd64 target=x86_64-unknown-linux-gnu ;;
*AArch64*) arch=arm64 target=aarch64-unknown-linux-gnu ;;
*) fail "$files/vacate is for neither amd64 nor arm64." ;;
esac

name=vacate-$(release/version.sh)-linux-$arch
work=$(mktemp -d)
trap 'rm -rf "$work"' EXIT
cp -R "$files" "$work/$name"
cp LICENSE "$work/$name"

# Only `cargo tree` resolves features as the build does. `cargo metadata`, and so the tools that are built on it, also
# count optional crates that are never compiled, such as ring and quinn.
cargo tree --locked --package vacate --target "$target" --edges normal,no-proc-macro --prefix none > "$work/tree"
cargo metadata --locked --format-version 1 --filter-platform "$target" > "$work/metadata"
jq --rawfile tree "$work/tree" '
    ($tree | split("\n") | map(split(" ")[:2])) as $linked
    | .packages | map(select([.name, "v" + .version] | IN($linked[])))
' "$work/metadata" > "$work/crates"

jq --from-file release/cyclonedx.jq "$work/crates" > "$work/$name/vacate.cdx.json"

jq --raw-output '.[] | select(.source) | [.name + "-" + .version, .manifest_path, .license] | @tsv' \
    "$work/crates" > "$work/dependencies"
while IFS=$(printf '\t') read -r crate manifest license; do
    notices=$work/$name/licenses/$crate
    mkdir -p "$notices"
    # At any depth, since code that a crate bundles has notices of its own.
    (cd "${manifest%/*}" && find . -type f ! -name '*.rs' \
        \( -iname '*licen[cs]e*' -o -iname 'copying*' -o -iname 'copyright*' -o -iname 'notice*' \) \
        -exec cp --parents --target-directory "$notices" {} +)
    [ -z "$(ls "$notices")" ] || continue
    # A few crates are published without their licence's text.
    case $license in
    *AND*) fail "$crate has no licence file, and needs several: $license." ;;
    *Apache-2.0*) cp LICENSE "$notices" ;;
    *MIT*) cp release/MIT.txt "$notices/LICENSE" ;;
    *) fail "$crate has no licence file, and there is no text for $license here." ;;
    esac
done < "$work/dependencies"

mkdir -p "$dist"
cp "$work/$name/vacate.cdx.json" "$dist/$name.cdx.json"
tar --create --gzip --file "$dist/$name.tar.gz" --directory "$work" \
    --sort name --owner 0 --group 0 --numeric-owner --mode u=rwX,go=rX "$name"
