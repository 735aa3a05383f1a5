# What `make lint` needs beyond Rust's own tools. Installed by `tools.sh lint`.
# programs: shellcheck
channels:
  - conda-forge
  - nodefaults
dependencies:
  - shellcheck=0.11.0
