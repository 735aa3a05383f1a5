output "helm_values" {
  description = "Values for the chart, as YAML."
  value = yamlencode(merge(
    {
      queueURL             = aws_sqs_queue.notices.url
      awsRegion            = local.region
      clusterName          = var.cluster_name
      managedTag           = coalesce(var.managed_tag, local.cluster_tag)
      lifecycleHookNames   = local.terminate_hook_names
      heartbeatInterval    = coalesce(var.heartbeat_interval, -1)
      waitForLoadBalancers = var.wait_for_load_balancers
      enablePolicies       = var.enable_policies
      allowScaleDown       = var.allow_scale_down
      serviceAccount = {
        name        = var.service_account_name
        annotations = var.irsa == null ? {} : { "eks.amazonaws.com/role-arn" = aws_iam_role.this[0].arn }
      }
    },
    var.rebalance_restore_after == null ? {} : { rebalanceRestoreAfter = var.rebalance_restore_after },
    var.maintenance_lead_time == null ? {} : { maintenanceLeadTime = var.maintenance_lead_time },
    var.poll_maintenance ? {} : { maintenancePollInterval = "0" },
    var.spot_poll_interval == null ? {} : { spotPollInterval = var.spot_poll_interval },
    var.allow_fallback == null ? {} : { allowCapacity = true },
  ))

  # A pod gets its Pod Identity only when it is created, so a release made from these values must come after.
  depends_on = [aws_eks_pod_identity_association.this, aws_iam_role_policy_attachment.this]
}

output "queue_url" {
  description = "The queue's URL."
  value       = aws_sqs_queue.notices.url
}

output "queue_arn" {
  description = "The queue's ARN."
  value       = aws_sqs_queue.notices.arn
}

output "dead_letter_queue_url" {
  description = "The dead-letter queue's URL."
  value       = aws_sqs_queue.dead_letters.url
}

output "dead_letter_queue_arn" {
  description = "The dead-letter queue's ARN."
  value       = aws_sqs_queue.dead_letters.arn
}

output "policy_arn" {
  description = "The IAM policy, to attach to a role of your own."
  value       = aws_iam_policy.this.arn
}

output "role_arn" {
  description = "The IAM role, or null if neither irsa nor pod_identity is set."
  value       = one(aws_iam_role.this[*].arn)
}
