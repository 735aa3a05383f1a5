locals {
  # Keyed as iam-actions.json is.
  features = {
    base                 = true
    customer_key         = var.kms_key_arn != null
    customer_key_drill   = var.kms_key_arn != null && var.allow_drill
    drill                = var.allow_drill
    fallback             = var.allow_fallback != null
    fallback_node_roles  = length(local.node_role_arns) > 0
    heartbeats           = var.heartbeat_interval != null
    image_drift          = var.allow_image_drift != null
    load_balancers       = var.wait_for_load_balancers
    maintenance_polling  = var.poll_maintenance
    policies             = var.enable_policies
    prices               = var.enable_policies
    replace_with_cheaper = var.allow_replace_with_cheaper != null
    scale_down           = var.allow_scale_down
    spot_polling         = var.spot_poll_interval != null
  }
  actions = sort(distinct(flatten([
    for feature, actions in jsondecode(file("${path.module}/iam-actions.json")) : actions if local.features[feature]
  ])))

  group_arn_prefix = "arn:${local.partition}:autoscaling:${local.region}:${local.account}:autoScalingGroup:*:autoScalingGroupName"
  any_group_arn    = "${local.group_arn_prefix}/*"
  given_group_arns = [for name in values(var.autoscaling_groups) : "${local.group_arn_prefix}/${name}"]
  # A policy holds 6,144 characters, so a long list does not fit.
  room_for_groups   = 4000 - (length(local.launch_template_arns) == 0 ? 0 : length(jsonencode(local.launch_scopes)))
  listed_group_arns = [for arn in local.given_group_arns : arn if length(jsonencode(local.given_group_arns)) <= local.room_for_groups]
  # Hooks made elsewhere can be on any group.
  hooks_anywhere = (
    length(local.listed_group_arns) == 0 || length(concat(var.existing_hooks.terminate, var.existing_hooks.launch)) > 0
  )
  # What launches an instance or takes one out of service is never allowed beyond the cluster's groups.
  own_groups_only = local.hooks_anywhere ? "Standby|:Terminate|:Launch" : "Standby|:Terminate|:Launch|LifecycleAction"

  # Where the actions that match each pattern are allowed.
  scopes = [
    { pattern = "^sqs:", statement = { Sid = "Queue", Resource = [aws_sqs_queue.notices.arn] } },
    { pattern = "^kms:", statement = { Sid = "Key", Resource = [var.kms_key_arn] } },
    { pattern = "^ssm:", statement = { Sid = "Images", Resource = try(var.allow_image_drift.parameter_arns, []) } },
    # IAM cannot limit these to resources.
    { pattern = ":Describe|^pricing:", statement = { Sid = "Describe", Resource = ["*"] } },
    { pattern = "LifecycleAction", statement = { Sid = "AnyGroup", Resource = local.hooks_anywhere ? [local.any_group_arn] : [] } },
    { pattern = local.own_groups_only, statement = { Sid = "Groups", Resource = local.listed_group_arns } },
    # The cluster's other groups, such as managed node groups, where vacate also looks for hooks whose message was lost.
    {
      pattern = local.own_groups_only
      statement = {
        Sid       = "TaggedGroups"
        Resource  = [local.any_group_arn]
        Condition = { StringEquals = { "aws:ResourceTag/${local.cluster_tag}" = ["owned", "shared"] } }
      }
    },
  ]
  statements = [
    for scope in concat(local.scopes, local.launch_scopes) : merge(scope.statement, {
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
