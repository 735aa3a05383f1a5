# What the scripts in release/ need, besides Helm. Installed by `tools.sh release`.
# programs: crane jq
channels:
  - conda-forge
  - nodefaults
dependencies:
  - crane=0.21.6
  - jq=1.8.2
