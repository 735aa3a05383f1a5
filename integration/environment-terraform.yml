# What applies the Terraform module to moto, an independent implementation of AWS. Installed by `tools.sh terraform`.
# programs: tofu moto_server
channels:
  - conda-forge
  - nodefaults
dependencies:
  - opentofu=1.11.5
  - terraform-provider-aws=6.46.0
  - python=3.12
  - pip
  - pip:
      - moto[server]==5.2.7
