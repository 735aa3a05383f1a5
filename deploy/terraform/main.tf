# What vacate needs from AWS, for one cluster. docs/install.md is the manual.

terraform {
  required_version = ">= 1.9"

  required_providers {
    aws = {
      source  = "hashicorp/aws"
      version = ">= 6.0"
    }
  }
}

locals {
  # Rules and roles take 64 characters, a cluster 100. The hash keeps clusters apart whose names are cut to the same.
  default_name = join("-", [
    "vacate",
    substr(replace(var.cluster_name, ".", "-"), 0, 32),
    substr(sha256(var.cluster_name), 0, 8),
  ])
  name = coalesce(var.name, local.default_name)

  cluster_tag = "kubernetes.io/cluster/${var.cluster_name}"

  # Data sources would be unknown whenever the caller's `depends_on` has changes, and the role would be replaced.
  queue_arn_parts = split(":", aws_sqs_queue.notices.arn)
  partition       = local.queue_arn_parts[1]
  region          = local.queue_arn_parts[3]
  account         = local.queue_arn_parts[4]
}
