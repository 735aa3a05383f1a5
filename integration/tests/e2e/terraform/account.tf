# Three clusters in one account: `plain` names no group, `full` every feature, and `quiet` as few as can be.

terraform {
  required_providers {
    aws = { source = "hashicorp/aws" }
  }
}

locals {
  # One more letter makes it as long as EKS allows.
  long_name = join("", [for _ in range(9) : "production-"])
}

module "plain" {
  source       = "./vacate"
  cluster_name = "prod.example.com"

  enable_policies = true
  allow_fallback  = { launch_template_arns = [aws_launch_template.workers.arn] }
}

module "full" {
  source       = "./vacate"
  cluster_name = "${local.long_name}a"

  # The ARNs and the group's name are unknown when this is planned.
  irsa                = { oidc_provider_arn = aws_iam_openid_connect_provider.cluster.arn }
  kms_key_arn         = aws_kms_key.queues.arn
  autoscaling_groups  = { workers = aws_autoscaling_group.workers.name }
  launch_hook_timeout = 120
  alarms              = {}

  heartbeat_interval      = 60
  wait_for_load_balancers = true
  enable_policies         = true
  allow_scale_down        = true
  allow_image_drift       = {}
  allow_drill             = true
  spot_poll_interval      = "10s"

  allow_fallback = {
    launch_template_arns = [aws_launch_template.workers.arn]
    node_role_arns       = ["arn:aws:iam::123456789012:role/node"]
  }
  allow_replace_with_cheaper = { launch_template_arns = [aws_launch_template.workers.arn] }
}

module "quiet" {
  source       = "./vacate"
  cluster_name = "${local.long_name}b"

  existing_hooks     = { terminate = ["drain"] }
  drain_on_rebalance = false
  poll_maintenance   = false

  rebalance_restore_after = null
  maintenance_lead_time   = null
}

resource "aws_kms_key" "queues" {}

resource "aws_iam_openid_connect_provider" "cluster" {
  url             = "https://oidc.example.com/id/1"
  client_id_list  = ["sts.amazonaws.com"]
  thumbprint_list = [sha1("unused")]
}

resource "aws_launch_template" "workers" {
  image_id      = "ami-0abc0000000000001"
  instance_type = "m5.large"
}

resource "aws_autoscaling_group" "workers" {
  availability_zones        = ["us-east-1a"]
  min_size                  = 1
  max_size                  = 1
  wait_for_capacity_timeout = "0"

  launch_template {
    id      = aws_launch_template.workers.id
    version = "$Latest"
  }

  tag {
    key                 = "kubernetes.io/cluster/${local.long_name}a"
    value               = "owned"
    propagate_at_launch = true
  }
}

data "aws_instances" "workers" {
  instance_tags = { "aws:autoscaling:groupName" = aws_autoscaling_group.workers.name }
}

locals {
  clusters = { plain = module.plain, full = module.full, quiet = module.quiet }
}

# Read back, so that the test sees what moto holds rather than what was sent.
data "aws_iam_policy" "applied" {
  for_each = local.clusters
  arn      = each.value.policy_arn
}

data "aws_iam_role" "applied" {
  name = basename(module.full.role_arn)
}

output "account" {
  value = {
    clusters = {
      for name, cluster in local.clusters : name => merge(cluster, {
        values = yamldecode(cluster.helm_values)
        policy = jsondecode(data.aws_iam_policy.applied[name].policy)
      })
    }
    trust    = jsondecode(data.aws_iam_role.applied.assume_role_policy)
    key      = aws_kms_key.queues.arn
    group    = aws_autoscaling_group.workers.name
    template = aws_launch_template.workers.arn
    instance = one(data.aws_instances.workers.ids)
  }
}
