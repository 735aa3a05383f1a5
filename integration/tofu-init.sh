#!/bin/sh
# Runs `tofu init` in the current folder, with the AWS provider that `tools.sh terraform` installed beside tofu.
# With a tofu from anywhere else, the provider is downloaded as usual.
set -eu

# conda-forge files the provider under Terraform's registry, and OpenTofu looks under its own.
mirror=$PWD/.terraform/mirror
for installed in "$(dirname "$(command -v tofu)")"/../plugins/registry.terraform.io/hashicorp/aws/*/*; do
    [ -d "$installed" ] || continue
    link=$mirror/registry.opentofu.org/${installed#*/registry.terraform.io/}
    mkdir -p "$(dirname "$link")"
    ln -sfn "$installed" "$link"
    set -- -plugin-dir="$mirror"
done
exec tofu init -input=false -no-color "$@" >/dev/null
