# What the tests of the chart and of its alerts need. Installed by `tools.sh helm`.
# programs: helm prometheus
channels:
  - conda-forge
  - nodefaults
dependencies:
  - kubernetes-helm=4.2.0
  - prometheus=2.34.0
