#!/bin/sh
# Pushes an image of the two archives in the folder DIST as REPOSITORY:VERSION, and a chart that names it as
# REPOSITORY/charts/vacate. Adds the chart and SHA256SUMS to DIST. Needs crane and Helm, both logged in.
#
# Usage: publish.sh DIST REPOSITORY SOURCE_URL
#
# The image trusts the CA roots in the file CA_ROOTS, by default this machine's.
set -eu
usage='usage: publish.sh DIST REPOSITORY SOURCE_URL'
dist=$(realpath "${1:?$usage}")
repository=${2:?$usage}
source_url=${3:?$usage}
roots=$(realpath "${CA_ROOTS:-/etc/ssl/certs/ca-certificates.crt}")
cd "$(dirname "$0")/.."

version=$(release/version.sh)
image=$repository:$version
work=$(mktemp -d)
trap 'rm -rf "$work"' EXIT

# Everything is made before anything is pushed.
for arch in amd64 arm64; do
    root=$work/$arch
    mkdir -p "$root/etc/ssl/certs" "$root/usr/share/doc/vacate"
    tar --extract --file "$dist/vacate-$version-linux-$arch.tar.gz" --strip-components 1 \
        --directory "$root/usr/share/doc/vacate"
    mv "$root/usr/share/doc/vacate/vacate" "$root"
    cp "$roots" "$root/etc/ssl/certs/ca-certificates.crt"
    tar --create --file "$root.tar" --directory "$root" \
        --sort name --owner 0 --group 0 --numeric-owner --mode u=rwX,go=rX etc usr vacate
done

cp -R deploy/helm/vacate "$work/chart"
sed -i "/^image:/,/^[a-z]/ s|^  repository: .*|  repository: \"$repository\"|" "$work/chart/values.yaml"
helm package "$work/chart" --destination "$dist"

(cd "$dist" && sha256sum "vacate-$version-linux-"* "vacate-$version.tgz" > SHA256SUMS)

# The same image as the Dockerfile's last stage, which test.sh checks.
for arch in amd64 arm64; do
    crane append --oci-empty-base --new_layer "$work/$arch.tar" --new_tag "$image-$arch"
    crane mutate "$image-$arch" --set-platform "linux/$arch" --user 1000:1000 --entrypoint /vacate \
        --label org.opencontainers.image.title=vacate \
        --label 'org.opencontainers.image.description=Gets pods off Kubernetes nodes before their EC2 instances go away' \
        --label org.opencontainers.image.licenses=Apache-2.0 \
        --label "org.opencontainers.image.source=$source_url" \
        --label "org.opencontainers.image.version=$version"
done
crane index append --tag "$image" --manifest "$image-amd64" --manifest "$image-arm64"

# crane does without TLS on loopback by itself.
case $repository in
127.0.0.1:* | localhost:*) plain=true ;;
*) plain=false ;;
esac
helm push "$dist/vacate-$version.tgz" "oci://$repository/charts" --plain-http="$plain"
