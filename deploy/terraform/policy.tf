locals {
  # Keyed as iam-actions.json is.
  features = {
    base                = true
    customer_key        = var.kms_key_arn != null
    customer_key_drill  = var.kms_key_arn != null && var.allow_drill
    drill               = var.allow_drill
    heartbeats          = var.heartbeat_interval != null
    load_balancers      = var.wait_for_load_balancers
    maintenance_polling = var.poll_maintenance
  }
  actions = sort(flatten([
    for feature, actions in jsondecode(file("${path.module}/iam-actions.json")) : actions if local.features[feature]
  ]))

  group_arn_prefix = "arn:${local.partition}:autoscaling:${local.region}:${local.account}:autoScalingGroup:*:autoScalingGroupName"
  any_group_arn    = "${local.group_arn_prefix}/*"
  given_group_arns = [for name in values(var.autoscaling_groups) : "${local.group_arn_prefix}/${name}"]
  # Hooks made elsewhere can be on any group. And a policy holds 6,144 characters, so a long list does not fit.
  limit_to_given_groups = (
    length(var.autoscaling_groups) > 0
    && length(concat(var.existing_hooks.terminate, var.existing_hooks.launch)) == 0
    && length(jsonencode(local.given_group_arns)) <= 4200
  )

  # Where the actions that match each pattern are allowed.
  scopes = [
    { pattern = "^sqs:", statement = { Sid = "Queue", Resource = [aws_sqs_queue.notices.arn] } },
    { pattern = "^kms:", statement = { Sid = "Key", Resource = [var.kms_key_arn] } },
    # IAM cannot limit these to resources.
    { pattern = ":Describe", statement = { Sid = "Describe", Resource = ["*"] } },
    {
      pattern   = "LifecycleAction"
      statement = { Sid = "Groups", Resource = local.limit_to_given_groups ? local.given_group_arns : [local.any_group_arn] }
    },
    # The cluster's other groups, such as managed node groups, where vacate also looks for hooks whose message was lost.
    {
      pattern = "LifecycleAction"
      statement = {
        Sid       = "TaggedGroups"
        Resource  = local.limit_to_given_groups ? [local.any_group_arn] : []
        Condition = { StringEquals = { "aws:ResourceTag/${local.cluster_tag}" = ["owned", "shared"] } }
      }
    },
  ]
  statements = [
    for scope in local.scopes : merge(scope.statement, {
      Effect = "Allow"
      Action = [for action in local.actions : action if can(regex(scope.pattern, action))]
    })
  ]

  # IAM is global, and two regions can each have a cluster of one name.
  iam_name = "${local.name}-${local.region}"
}

resource "aws_iam_policy" "this" {
  name        = local.iam_name
  description = "What vacate needs in cluster ${var.cluster_name}"
  policy = jsonencode({
    Version   = "2012-10-17"
    Statement = [for statement in local.statements : statement if length(statement.Action) > 0 && length(statement.Resource) > 0]
  })
  tags = var.tags
}
