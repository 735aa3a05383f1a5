#!/bin/sh
# Packages stand-in binaries, publishes them to a registry on loopback, and checks what a user would pull. Run by
# `make test-release`.
set -eu
cd "$(dirname "$0")/.."

work=$(mktemp -d)
registry=
trap '[ -z "$registry" ] || kill "$registry"; rm -rf "$work"' EXIT
trap 'exit 1' INT TERM
# No download, and none of the user's logins.
export CARGO_NET_OFFLINE=true DOCKER_CONFIG="$work/docker" KUBECONFIG="$work/kubeconfig"
export HELM_CONFIG_HOME="$work/helm" HELM_CACHE_HOME="$work/helm"

passed=0
# check CLAIM COMMAND...
check() {
    claim=$1
    shift
    if ! "$@" > "$work/output" 2>&1; then
        cat "$work/output" >&2
        echo "FAILED: $claim" >&2
        exit 1
    fi
    passed=$((passed + 1))
}

# refuses MESSAGE COMMAND...
refuses() {
    message=$1
    shift
    ! "$@" 2> "$work/error" && grep -F "$message" "$work/error"
}

# stand_in NAME MACHINE: an ELF header and no more, so that no cross-compiler is needed. MACHINE is its e_machine.
stand_in() {
    mkdir "$work/$1"
    { printf '\177ELF\2\1\1\0\0\0\0\0\0\0\0\0\2\0%b\0\1' "$2" && head -c 43 /dev/zero; } > "$work/$1/vacate"
    chmod +x "$work/$1/vacate"
}
stand_in amd64 '\0076'
stand_in arm64 '\0267'
stand_in riscv '\0363'
mkdir "$work/dynamic"
cp "$(command -v tar)" "$work/dynamic/vacate"
echo roots > "$work/roots"
export CA_ROOTS="$work/roots"

crane registry serve --address 127.0.0.1:0 2> "$work/registry.log" &
registry=$!
check "the registry starts" env --chdir "$work" \
    timeout 30 sh -c 'until grep -qs "serving on port" registry.log; do sleep 0.1; done'
repository=127.0.0.1:$(sed -n 's/.*serving on port //p' "$work/registry.log")/owner/vacate
version=$(release/version.sh)
image=$repository:$version
dist=$work/dist
source_url=https://example.com/owner/vacate

check "the version's tag is taken" release/version.sh "v$version"
check "another tag is refused" refuses "the tag is v$version.1" release/version.sh "v$version.1"
check "a dynamic binary is refused" refuses "linked dynamically" release/package.sh "$work/dynamic" "$dist"
check "another architecture is refused" refuses "neither amd64 nor arm64" release/package.sh "$work/riscv" "$dist"
check "amd64 is packaged" release/package.sh "$work/amd64" "$dist"
check "one architecture is not published" refuses arm64.tar.gz release/publish.sh "$dist" "$repository" "$source_url"
check "nothing was pushed of it" refuses NAME_UNKNOWN crane ls "$repository"
check "arm64 is packaged" release/package.sh "$work/arm64" "$dist"
check "both are published" release/publish.sh "$dist" "$repository" "$source_url"

check "the checksums are right" env --chdir "$dist" sha256sum --check --strict SHA256SUMS
check "every file has a checksum" test "$(cut -c 67- "$dist/SHA256SUMS" | sort)" = \
    "$(find "$dist" -type f ! -name SHA256SUMS -printf '%f\n' | sort)"
check "the index has both architectures" test \
    "$(crane manifest "$image" | jq -r '[.manifests[].platform | .os + "/" + .architecture] | join(" ")')" = \
    "linux/amd64 linux/arm64"

for arch in amd64 arm64; do
    name=vacate-$version-linux-$arch
    archive=$work/$name
    tar --extract --file "$dist/$name.tar.gz" --directory "$work"
    check "$arch: the archive has the binary" cmp "$work/$arch/vacate" "$archive/vacate"
    check "$arch: the archive has the bill" cmp "$dist/$name.cdx.json" "$archive/vacate.cdx.json"

    # Left out: an optional crate that is off, a macro, a build's tool, a test's, and the sandbox.
    check "$arch: the bill has the crates that are linked, and no others" jq --exit-status '
        .components | INDEX(.name)
        | ([has("aws-sdk-ec2", "aws-lc-sys", "kube", "vacate-core")] | all)
        and ([has("ring", "serde_derive", "cc", "proptest", "vacate-sandbox")] | any | not)
    ' "$archive/vacate.cdx.json"
    check "$arch: each crate in the bill has a notice" test \
        "$(jq -r '.components[] | select(.purl) | .name + "-" + .version' "$archive/vacate.cdx.json" | sort)" = \
        "$(find "$archive/licenses" -type f -size +0 -printf '%P\n' | cut -d / -f 1 | sort -u)"
    check "$arch: bundled code has its notice" test -s "$archive"/licenses/aws-lc-sys-*/aws-lc/LICENSE

    root=$work/root-$arch
    mkdir "$root"
    crane export --platform "linux/$arch" "$image" "$root.tar"
    tar --extract --preserve-permissions --file "$root.tar" --directory "$root"
    check "$arch: the image has the binary" cmp "$work/$arch/vacate" "$root/vacate"
    check "$arch: any user can run it" test "$(stat --format %a "$root/vacate")" = 755
    check "$arch: the image has the CA roots" cmp "$CA_ROOTS" "$root/etc/ssl/certs/ca-certificates.crt"
    check "$arch: the image has the notices" diff -r --exclude vacate "$archive" "$root/usr/share/doc/vacate"

    crane config --platform "linux/$arch" "$image" > "$work/config"
    check "$arch: the image is set up as in the Dockerfile" test \
        "$(jq -r '.config | "USER \(.User)", "ENTRYPOINT \(.Entrypoint)",
            (.Labels | to_entries[] | select(.key | test("source|version") | not) | "\(.key)=\"\(.value)\"")
        ' "$work/config" | sort)" = \
        "$(grep -oE '^(USER|ENTRYPOINT) .*|org\.opencontainers.*"' Dockerfile | sort)"
done

check "the chart can be pulled" helm pull "oci://$repository/charts/vacate" --version "$version" --plain-http \
    --destination "$work"
check "it is the chart with the checksum" cmp "$work/vacate-$version.tgz" "$dist/vacate-$version.tgz"
helm template vacate "$work/vacate-$version.tgz" --set queueURL=https://sqs.eu-west-1.amazonaws.com/123456789012/q \
    > "$work/rendered"
check "it names the pushed image" grep -F "image: \"$image\"" "$work/rendered"

echo "release: $passed passed, 0 failed"
