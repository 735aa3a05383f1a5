# What `make lint` needs beyond Rust's own tools. Installed by `tools.sh lint`.
# programs: actionlint cargo-deny shellcheck
channels:
  - conda-forge
  - nodefaults
dependencies:
  - actionlint=1.7.12
  - cargo-deny=0.19.0
  - shellcheck=0.11.0
