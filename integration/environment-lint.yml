# What `make lint` needs beyond Rust's own tools. Installed by `tools.sh lint`.
# programs: actionlint shellcheck
channels:
  - conda-forge
  - nodefaults
dependencies:
  - actionlint=1.7.12
  - shellcheck=0.11.0
