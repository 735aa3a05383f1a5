variable "cluster_name" {
  description = "The cluster's name, as in its instances' kubernetes.io/cluster/NAME tag."
  type        = string
  nullable    = false

  validation {
    condition     = can(regex("^[0-9A-Za-z][0-9A-Za-z._-]{0,99}$", var.cluster_name))
    error_message = "cluster_name must be 1 to 100 letters, digits, dots, hyphens and underscores."
  }
}

variable "name" {
  description = "The queue's name, and the start of all other names. By default it is made from cluster_name."
  type        = string
  default     = null

  validation {
    condition     = var.name == null || can(regex("^[0-9A-Za-z_-]{1,48}$", var.name))
    error_message = "name must be 1 to 48 letters, digits, hyphens and underscores."
  }
}

# If clusters share a tag, messages about another's instances that lack its cluster tag end in the dead-letter queue.
variable "managed_tag" {
  description = "vacate acts only on instances with this tag key. By default kubernetes.io/cluster/CLUSTER_NAME."
  type        = string
  default     = null

  validation {
    condition     = var.managed_tag == null || can(regex("^[^*?]{1,128}$", var.managed_tag))
    error_message = "managed_tag must be a tag key of 1 to 128 characters, with no wildcard."
  }
}

variable "tags" {
  description = "Tags for everything that takes them."
  type        = map(string)
  default     = {}
  nullable    = false
}

# Queue

# The key's policy must let events.amazonaws.com call kms:Decrypt and kms:GenerateDataKey, which the module does not
# arrange. Without that no event arrives, and only the rules' FailedInvocations metric shows it.
variable "kms_key_arn" {
  description = "A key of your own for the queues, in place of the one SQS manages. Its policy must admit EventBridge."
  type        = string
  default     = null

  validation {
    condition     = var.kms_key_arn == null || can(regex("^arn:[^:]+:kms:[^:]+:[0-9]{12}:key/.+$", var.kms_key_arn))
    error_message = "kms_key_arn must be the ARN of a customer-managed key, not an alias. EventBridge cannot use alias/aws/sqs."
  }
}

# Every crash and restart uses up a receive, so a low count would lose real notices. What vacate leaves on the queue,
# being malformed or of unknown ownership, comes back every 20 s: 100 receives set it aside in about half an hour.
variable "max_receive_count" {
  description = "How often a message is received before it moves to the dead-letter queue."
  type        = number
  default     = 100
  nullable    = false

  validation {
    condition     = contains(range(10, 1001), var.max_receive_count)
    error_message = "max_receive_count must be a whole number from 10 to 1000."
  }
}

variable "alarms" {
  description = "Create CloudWatch alarms for dead letters and for events that cannot be delivered. Actions are ARNs, such as of SNS topics."
  type        = object({ actions = optional(list(string), []) })
  default     = null
}

# Lifecycle hooks

# A map, since a group's name is often unknown until it is applied, and `for_each` needs known keys.
variable "autoscaling_groups" {
  description = "Names of the Auto Scaling groups to put hooks on, under keys of your choice."
  type        = map(string)
  default     = {}
  nullable    = false

  validation {
    condition     = alltrue([for name in values(var.autoscaling_groups) : can(regex("^[^:*?]{1,255}$", name))])
    error_message = "autoscaling_groups must hold names of groups, not ARNs or patterns."
  }

  validation {
    condition     = length(distinct(values(var.autoscaling_groups))) == length(var.autoscaling_groups)
    error_message = "autoscaling_groups names a group twice."
  }
}

variable "terminate_hook_timeout" {
  description = "Seconds that those groups wait for a drain, or for its next heartbeat."
  type        = number
  default     = 600
  nullable    = false

  validation {
    condition     = var.terminate_hook_timeout >= 30 && var.terminate_hook_timeout <= 7200
    error_message = "terminate_hook_timeout must be from 30 to 7200 seconds."
  }
}

variable "launch_hook_timeout" {
  description = "Seconds that those groups wait for a new instance's Node to be Ready. By default there is no launch hook."
  type        = number
  default     = null

  validation {
    condition     = var.launch_hook_timeout == null ? true : var.launch_hook_timeout >= 30 && var.launch_hook_timeout <= 7200
    error_message = "launch_hook_timeout must be from 30 to 7200 seconds."
  }
}

variable "hook_timeouts" {
  description = "Other timeouts for some groups, under their keys in autoscaling_groups. One for launch adds that hook."
  type        = map(object({ terminate = optional(number), launch = optional(number) }))
  default     = {}
  nullable    = false

  validation {
    condition     = length(setsubtract(keys(var.hook_timeouts), keys(var.autoscaling_groups))) == 0
    error_message = "hook_timeouts has a key that autoscaling_groups lacks."
  }

  validation {
    condition = alltrue([
      for seconds in flatten([for group in values(var.hook_timeouts) : values(group)]) :
      seconds == null ? true : seconds >= 30 && seconds <= 7200
    ])
    error_message = "hook_timeouts must be from 30 to 7200 seconds."
  }
}

# Only these and the module's own hooks reach the queue. With neither, a scale-in is still found by polling and drained.
variable "existing_hooks" {
  description = "Names of hooks made elsewhere that vacate is to answer."
  type = object({
    terminate = optional(list(string), [])
    launch    = optional(list(string), [])
  })
  default  = {}
  nullable = false

  validation {
    condition = alltrue([
      for name in concat(var.existing_hooks.terminate, var.existing_hooks.launch) :
      can(regex("^[0-9A-Za-z/_-]{1,255}$", name))
    ])
    error_message = "existing_hooks must hold hook names: 1 to 255 letters, digits, slashes, hyphens and underscores."
  }
}

# Features. Each sets both its permissions and its Helm values, so that the two agree.

variable "drain_on_rebalance" {
  description = "Drain a spot instance on a rebalance recommendation, before any interruption warning."
  type        = bool
  default     = true
  nullable    = false
}

variable "rebalance_restore_after" {
  description = "Put a node back to work this long after a rebalance recommendation that came to nothing; null for never."
  type        = string
  default     = "1h"

  validation {
    condition     = var.rebalance_restore_after == null || can(regex("^([0-9]+d)?([0-9]+h)?([0-9]+m)?([0-9]+s)?$", var.rebalance_restore_after)) && can(regex("[1-9]", var.rebalance_restore_after))
    error_message = "rebalance_restore_after must be a duration such as 90m, 2h or 1d12h, or null."
  }
}

variable "maintenance_lead_time" {
  description = "Drain a node this long before its scheduled maintenance; null for as soon as that is announced."
  type        = string
  default     = "2h"

  validation {
    condition     = var.maintenance_lead_time == null || can(regex("^([0-9]+d)?([0-9]+h)?([0-9]+m)?([0-9]+s)?$", var.maintenance_lead_time)) && can(regex("[1-9]", var.maintenance_lead_time))
    error_message = "maintenance_lead_time must be a duration such as 90m, 2h or 1d12h, or null."
  }
}

variable "poll_maintenance" {
  description = "Ask EC2 for scheduled maintenance, besides listening to AWS Health."
  type        = bool
  default     = true
  nullable    = false
}

variable "spot_poll_interval" {
  description = "Ask EC2 this often, such as 10s, for spot warnings whose message has not come. By default it is not asked."
  type        = string
  default     = null

  validation {
    condition     = var.spot_poll_interval == null || can(regex("^(([1-9]|[1-5][0-9]|60)s|1m)$", var.spot_poll_interval))
    error_message = "spot_poll_interval must be from 1s to 60s, or null."
  }
}

variable "heartbeat_interval" {
  description = "Seconds between heartbeats, which let a drain outlast its hook's timeout. By default none are sent."
  type        = number
  default     = null

  validation {
    condition = var.heartbeat_interval == null ? true : (
      var.heartbeat_interval >= 30 && var.heartbeat_interval <= 3600 && var.heartbeat_interval % 1 == 0
    )
    error_message = "heartbeat_interval must be a whole number of seconds from 30 to 3600."
  }

  validation {
    condition = alltrue([
      for key in keys(var.autoscaling_groups) :
      coalesce(var.heartbeat_interval, 0) < coalesce(try(var.hook_timeouts[key].terminate, null), var.terminate_hook_timeout)
    ])
    error_message = "heartbeat_interval must be shorter than terminate_hook_timeout and hook_timeouts, or the hook expires first."
  }
}

variable "wait_for_load_balancers" {
  description = "Hold a hook until the instance has drained from its target groups."
  type        = bool
  default     = false
  nullable    = false
}

variable "enable_policies" {
  description = "Let disruption policies terminate instances, in autoscaling_groups and in groups with the cluster's tag."
  type        = bool
  default     = false
  nullable    = false
}

variable "allow_scale_down" {
  description = "Grant what a disruption policy's scaleDown reads."
  type        = bool
  default     = false
  nullable    = false

  validation {
    condition     = var.enable_policies || !var.allow_scale_down
    error_message = "allow_scale_down needs enable_policies."
  }
}

variable "allow_image_drift" {
  description = "Grant what a disruption policy's onImageDrift reads: launch templates, with their user data, and these SSM parameters, by ARN."
  type        = object({ parameter_arns = optional(list(string), ["arn:*:ssm:*::parameter/aws/service/*"]) })
  default     = null

  validation {
    condition     = var.enable_policies || var.allow_image_drift == null
    error_message = "allow_image_drift needs enable_policies."
  }
}

# List the spot groups' templates too, as a return to spot may launch there. Whoever holds the role can launch from these
# templates directly, and with node_role_arns can do so with user data of their own and the nodes' role.
variable "allow_fallback" {
  description = "Let a disruption policy's capacity.fallback launch instances from these launch templates, and pass them these roles."
  type = object({
    launch_template_arns = list(string)
    node_role_arns       = optional(list(string), [])
  })
  default = null

  validation {
    condition     = var.enable_policies || var.allow_fallback == null
    error_message = "allow_fallback needs enable_policies."
  }

  validation {
    condition = var.allow_fallback == null ? true : length(var.allow_fallback.launch_template_arns) > 0 && alltrue([
      for arn in var.allow_fallback.launch_template_arns : can(regex("^arn:[a-z-]+:ec2:[0-9a-z-]+:[0-9]{12}:launch-template/lt-[0-9a-z]+$", arn))
    ])
    error_message = "allow_fallback.launch_template_arns must hold the ARNs of the fallback groups' launch templates, with no wildcard."
  }

  validation {
    condition = var.allow_fallback == null ? true : alltrue([
      for arn in var.allow_fallback.node_role_arns : can(regex("^arn:[a-z-]+:iam::[0-9]{12}:role/[^*?]+$", arn))
    ])
    error_message = "allow_fallback.node_role_arns must hold the ARNs of roles, not of instance profiles, with no wildcard."
  }
}

variable "allow_replace_with_cheaper" {
  description = "Let a disruption policy's scaleDown.replaceWithCheaper launch instances from these launch templates, and pass them these roles."
  type = object({
    launch_template_arns = list(string)
    node_role_arns       = optional(list(string), [])
  })
  default = null

  validation {
    condition     = var.allow_scale_down || var.allow_replace_with_cheaper == null
    error_message = "allow_replace_with_cheaper needs allow_scale_down."
  }

  validation {
    condition = var.allow_replace_with_cheaper == null ? true : length(var.allow_replace_with_cheaper.launch_template_arns) > 0 && alltrue([
      for arn in var.allow_replace_with_cheaper.launch_template_arns : can(regex("^arn:[a-z-]+:ec2:[0-9a-z-]+:[0-9]{12}:launch-template/lt-[0-9a-z]+$", arn))
    ])
    error_message = "allow_replace_with_cheaper.launch_template_arns must hold the ARNs of the groups' launch templates, with no wildcard."
  }

  validation {
    condition = var.allow_replace_with_cheaper == null ? true : alltrue([
      for arn in var.allow_replace_with_cheaper.node_role_arns : can(regex("^arn:[a-z-]+:iam::[0-9]{12}:role/[^*?]+$", arn))
    ])
    error_message = "allow_replace_with_cheaper.node_role_arns must hold the ARNs of roles, not of instance profiles, with no wildcard."
  }
}

variable "allow_drill" {
  description = "Let the policy send to the queue, as `vacate drill` does. Whoever can send can have any node drained."
  type        = bool
  default     = false
  nullable    = false
}

# Identity. With neither irsa nor pod_identity there is no role, only the policy.

variable "pod_identity" {
  description = "Create a role and its EKS Pod Identity association."
  type        = bool
  default     = false
  nullable    = false

  validation {
    condition     = !var.pod_identity || var.irsa == null
    error_message = "pod_identity and irsa are alternatives: set only one."
  }
}

# An object, so that `count` knows that it is set even while the ARN is unknown.
variable "irsa" {
  description = "Create a role that the ServiceAccount assumes through this IAM OIDC provider."
  type        = object({ oidc_provider_arn = string })
  default     = null

  validation {
    condition     = var.irsa == null || can(regex("^arn:[^:]+:iam::[0-9]{12}:oidc-provider/.+$", var.irsa.oidc_provider_arn))
    error_message = "irsa.oidc_provider_arn must be the ARN of an IAM OIDC provider, not the issuer's URL."
  }
}

variable "namespace" {
  description = "The namespace that the chart is installed in."
  type        = string
  default     = "kube-system"
  nullable    = false

  validation {
    condition     = can(regex("^[0-9a-z]([0-9a-z-]{0,61}[0-9a-z])?$", var.namespace))
    error_message = "namespace must be the name of a Kubernetes namespace."
  }
}

variable "service_account_name" {
  description = "The ServiceAccount that may assume the role."
  type        = string
  default     = "vacate"
  nullable    = false

  validation {
    condition     = can(regex("^[0-9a-z]([0-9a-z.-]{0,251}[0-9a-z])?$", var.service_account_name))
    error_message = "service_account_name must be the name of a Kubernetes ServiceAccount."
  }
}

variable "permissions_boundary_arn" {
  description = "A permissions boundary for the role."
  type        = string
  default     = null
}
