# EC2's events name only an instance, so every cluster in the account and region gets them all.
# Each cluster takes up to six of the default event bus's rules.

locals {
  patterns = {
    spot = {
      source      = ["aws.ec2"]
      detail-type = ["EC2 Spot Instance Interruption Warning"]
    }
    rebalance = {
      source      = ["aws.ec2"]
      detail-type = ["EC2 Instance Rebalance Recommendation"]
    }
    reservation = {
      source      = ["aws.ec2"]
      detail-type = ["EC2 Capacity Reservation Instance Interruption Warning"]
    }
    state = {
      source      = ["aws.ec2"]
      detail-type = ["EC2 Instance State-change Notification"]
      detail      = { state = ["stopping", "stopped", "shutting-down", "terminated"] }
    }
    # vacate completes the hooks that it hears of, so those of other tools must not reach it.
    hooks = {
      source      = ["aws.autoscaling"]
      detail-type = ["EC2 Instance-terminate Lifecycle Action", "EC2 Instance-launch Lifecycle Action"]
      detail      = { LifecycleHookName = local.hook_names }
    }
    # Closed events are wanted too: they call a drain off.
    health = {
      source      = ["aws.health"]
      detail-type = ["AWS Health Event"]
      detail = {
        service           = ["EC2"]
        eventTypeCategory = ["scheduledChange"]
        # Some regions get backup copies of others' events. Older events name no region.
        eventRegion = [local.region, { exists = false }]
      }
    }
  }
}

resource "aws_cloudwatch_event_rule" "this" {
  for_each = {
    for kind, pattern in local.patterns : kind => pattern
    if(kind != "rebalance" || var.drain_on_rebalance) && (kind != "hooks" || length(local.hook_names) > 0)
  }

  name          = "${local.name}-${each.key}"
  description   = "Notices for vacate in cluster ${var.cluster_name}"
  event_pattern = jsonencode(each.value)
  tags          = var.tags
}

resource "aws_cloudwatch_event_target" "queue" {
  for_each = aws_cloudwatch_event_rule.this

  rule      = each.value.name
  target_id = "vacate"
  arn       = aws_sqs_queue.notices.arn

  # EventBridge does not retry a delivery that was denied.
  depends_on = [aws_sqs_queue_policy.notices]
}
