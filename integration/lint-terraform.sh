#!/bin/sh
# Checks the format of all Terraform files, and validates the module by way of its example.
set -eu
cd "$(dirname "$0")/.."
root=$PWD

tofu fmt -check -diff -recursive deploy/terraform integration/tests

# In a copy, which leaves alone any state or lock file of the user's.
copy=$(mktemp -d)
trap 'rm -rf "$copy"' EXIT
mkdir -p "$copy/examples/complete"
cp deploy/terraform/*.tf deploy/terraform/*.json "$copy"
cp deploy/terraform/examples/complete/*.tf "$copy/examples/complete"
cd "$copy/examples/complete"
"$root/integration/tofu-init.sh"
tofu validate -no-color
