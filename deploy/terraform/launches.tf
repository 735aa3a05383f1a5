# Where the EC2 and IAM actions behind autoscaling:LaunchInstances are allowed. vacate calls none of them itself.
#
# AWS's guide names only ec2:CreateFleet and ec2:DescribeLaunchTemplateVersions. One of its managed policies also grants
# ec2:RunInstances, ec2:CreateTags and iam:PassRole beside it, so node_role_arns adds those. It is unconfirmed whether
# they are needed, whether AWS accepts the limit to these templates, and whether a KMS key or an AMI from SSM takes more.

locals {
  launch_template_arns = concat(
    try(var.allow_fallback.launch_template_arns, []), try(var.allow_replace_with_cheaper.launch_template_arns, []),
  )
  node_role_arns = concat(try(var.allow_fallback.node_role_arns, []), try(var.allow_replace_with_cheaper.node_role_arns, []))

  # Images and snapshots have no account in their ARNs, and a subnet may be another account's.
  ec2_arn_prefix = "arn:${local.partition}:ec2:${local.region}:*"
  # All that a fleet is authorized against but its launch template, which is what limits it.
  fleet_arns = [
    for type in ["fleet", "image", "instance", "key-pair", "network-interface", "placement-group", "security-group", "snapshot", "subnet", "volume"] :
    "${local.ec2_arn_prefix}:${type}/*"
  ]

  launch_scopes = [
    { pattern = ":CreateFleet", statement = { Sid = "Fleets", Resource = concat(distinct(local.launch_template_arns), local.fleet_arns) } },
    {
      pattern = ":RunInstances"
      statement = {
        Sid       = "FromTemplates"
        Resource  = ["${local.ec2_arn_prefix}:*"]
        Condition = { ArnEquals = { "ec2:LaunchTemplate" = distinct(local.launch_template_arns) } }
      }
    },
    {
      pattern = ":CreateTags"
      statement = {
        Sid       = "TagsAtLaunch"
        Resource  = ["${local.ec2_arn_prefix}:*"]
        Condition = { StringEquals = { "ec2:CreateAction" = ["CreateFleet", "RunInstances"] } }
      }
    },
    {
      pattern = ":PassRole"
      statement = {
        Sid      = "NodeRoles"
        Resource = local.node_role_arns
        # The service's name differs between partitions.
        Condition = { StringLike = { "iam:PassedToService" = "ec2.*" } }
      }
    },
  ]
}
