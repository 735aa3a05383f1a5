# Generated from the Rust types by `UPDATE_CRD=1 cargo test --workspace --test crd`.
apiVersion: apiextensions.k8s.io/v1
kind: CustomResourceDefinition
metadata:
  name: disruptionpolicies.vacate.dev
spec:
  group: vacate.dev
  names:
    kind: DisruptionPolicy
    plural: disruptionpolicies
    singular: disruptionpolicy
  scope: Cluster
  versions:
  - additionalPrinterColumns:
    - jsonPath: .spec.mode
      name: Mode
      type: string
    - jsonPath: .status.nodes
      name: Nodes
      type: integer
    - jsonPath: .status.unhealthy
      name: Unhealthy
      type: integer
    - jsonPath: .status.outdated
      name: Outdated
      type: integer
    - jsonPath: .status.allowedDisruptions
      name: Allowed
      type: integer
    - jsonPath: .status.conditions[?(@.type=="Progressing")].reason
      name: State
      type: string
    - jsonPath: .status.conditions[?(@.type=="Progressing")].message
      name: Message
      priority: 1
      type: string
    - jsonPath: .metadata.creationTimestamp
      name: Age
      type: date
    - jsonPath: .metadata.annotations.vacate\.dev/paused-until
      name: Paused-Until
      type: string
    name: v1alpha1
    schema:
      openAPIV3Schema:
        description: Which nodes of some Auto Scaling groups vacate may retire, why, and how fast.
        properties:
          spec:
            description: >-
              Which nodes vacate may retire, why, and how fast. A section that is absent is
              off.
            properties:
              budgets:
                description: |-
                  Limits on how many nodes may be out of service at once. The smallest that applies holds, or 10% if none does.

                  Nodes count that are being retired, not Ready, missing or leaving for any reason, in all of the policy's groups.
                  Interruptions and repairs are never limited.
                items:
                  properties:
                    duration:
                      description: How long it applies each time.
                      maxLength: 32
                      minLength: 2
                      nullable: true
                      pattern: ^([0-9]+d)?([0-9]+h)?([0-9]+m)?([0-9]+s)?$
                      type: string
                    nodes:
                      description: A count, or a percentage of the policy's nodes, rounded up.
                      minimum: 0.0
                      pattern: ^((100|[0-9]{1,2})%|[0-9]{1,6})$
                      x-kubernetes-int-or-string: true
                    reasons:
                      description: >-
                        The reasons that it limits, from Drifted, Expired, Requested, Empty and
                        Underutilized. The default is all.
                      items:
                        enum:
                        - Drifted
                        - Expired
                        - Requested
                        - Empty
                        - Underutilized
                        type: string
                      type: array
                    schedule:
                      description: >-
                        When it starts to apply, as five cron fields or a name such as `@daily`.
                        Without one it always applies.
                      nullable: true
                      type: string
                    timeZone:
                      description: The schedule's IANA time zone. The default is UTC.
                      nullable: true
                      type: string
                  required:
                  - nodes
                  type: object
                  x-kubernetes-validations:
                  - message: schedule and duration go together
                    rule: has(self.schedule) == has(self.duration)
                maxItems: 50
                type: array
              capacity:
                description: |-
                  Finds the pods of an interrupted node somewhere to go.

                  waitForRoom and fallback keep a cache of every pod, and take the chart's allowCapacity.
                nullable: true
                properties:
                  fallback:
                    description: |-
                      Launches in other groups when pods lack room and their own group cannot launch.

                      It launches as many nodes as the pods need, in the zone of their volumes or of the lost node, and no more than
                      the group lacks. Deleting the policy leaves them running. It takes the Terraform module's allow_fallback.
                    nullable: true
                    properties:
                      after:
                        default: 45s
                        description: |-
                          How long a group must have been short of its desired capacity.

                          If the group is only slow, a short time launches both nodes.
                        maxLength: 32
                        minLength: 2
                        pattern: ^([0-9]+d)?([0-9]+h)?([0-9]+m)?([0-9]+s)?$
                        type: string
                      groups:
                        description: |-
                          The names of the groups, best first. The policy covers them too.

                          Each needs a launch template, the managed tag on its instances and room below its maximum size. It must have no
                          warm pool, other scaler, instance weights or mix of spot and on-demand, and is best in one zone or with
                          AZRebalance suspended. An empty group's nodes are taken to be like those of the group that is short, but for
                          what its k8s.io/cluster-autoscaler/node-template/ tags say.
                        items:
                          type: string
                        maxItems: 10
                        minItems: 1
                        type: array
                      maxNodes:
                        default: 10
                        description: How many fallback nodes there may be at a time.
                        format: uint
                        maximum: 500.0
                        minimum: 0.0
                        type: integer
                      returnAfter:
                        default: 30m
                        description: |-
                          How long that group must have its capacity back before the fallback nodes are removed.

                          They go as in scale-down: only if their pods fit elsewhere, and within the budgets and windows.
                        maxLength: 32
                        minLength: 2
                        pattern: ^([0-9]+d)?([0-9]+h)?([0-9]+m)?([0-9]+s)?$
                        type: string
                    type: object
                  launchOnWarning:
                    default: false
                    description: |-
                      Has the group launch a spot instance's replacement at its warning, and not only after its loss.

                      The instance enters Standby, and is terminated after its drain. Nothing is launched in a group with Capacity
                      Rebalancing, an instance refresh or a suspended Launch process, or beyond --max-extra-nodes. In a group with
                      load balancers, the budgets limit it, and the last target is spared.
                    type: boolean
                  waitForRoom:
                    description: |-
                      How long a pod that fits nowhere else may stay while a node is coming for it. A deadline cuts the wait short.

                      A pod is not held if it has no controller, a negative priority or a constraint that is not simulated, or if its
                      node is not Ready. The room of pods with a negative priority counts as free. Nothing reserves the new node, so
                      pods that were Pending before get it first.
                    maxLength: 32
                    minLength: 2
                    nullable: true
                    pattern: ^([0-9]+d)?([0-9]+h)?([0-9]+m)?([0-9]+s)?$
                    type: string
                type: object
              groups:
                default: {}
                description: |-
                  The Auto Scaling groups that the policy covers.

                  If two policies match a group, the older one has it. Instances without the managed tag, control-plane nodes and
                  the nodes of Karpenter or EKS are left alone.
                properties:
                  names:
                    description: Selects the groups with these names.
                    items:
                      type: string
                    type: array
                  tags:
                    additionalProperties:
                      type: string
                    description: |-
                      Selects the groups that have all of these tags.

                      A group found this way counts only if it has had Nodes here, or has this cluster's tag.
                    type: object
                type: object
              maintenance:
                description: What to do about scheduled maintenance.
                nullable: true
                properties:
                  action:
                    default: Drain
                    description: |-
                      Drain or Replace. Replace launches another node before it drains and terminates this one.

                      Ten minutes before the maintenance, the node is drained whether or not its replacement has come.
                    enum:
                    - Drain
                    - Replace
                    type: string
                  leadTime:
                    description: >-
                      How long before the maintenance to act. The default is
                      `--maintenance-lead-time`.
                    maxLength: 32
                    minLength: 2
                    nullable: true
                    pattern: ^([0-9]+d)?([0-9]+h)?([0-9]+m)?([0-9]+s)?$
                    type: string
                type: object
              mode:
                default: Act
                description: |-
                  Act does the work. Observe only reports it, and calls off what has begun. Paused finishes what has begun, and
                  starts nothing.

                  Observe never brings a drain forward: it keeps to leadTime, Ignore and Cordon, and reads Replace as Drain. To
                  stop work in mid-drain, run `vacate pause`.
                enum:
                - Act
                - Observe
                - Paused
                type: string
              nodeSelector:
                default: {}
                description: |-
                  A label selector that narrows the groups' nodes.

                  It cannot exclude an instance that has no Node.
                properties:
                  matchExpressions:
                    description: Further requirements.
                    items:
                      properties:
                        key:
                          description: The label.
                          type: string
                        operator:
                          description: How it is tested.
                          enum:
                          - In
                          - NotIn
                          - Exists
                          - DoesNotExist
                          type: string
                        values:
                          description: The values for `In` and `NotIn`.
                          items:
                            type: string
                          type: array
                      required:
                      - key
                      - operator
                      type: object
                      x-kubernetes-validations:
                      - message: In and NotIn need values, and the other operators take none
                        rule: >-
                          (self.operator in ['In', 'NotIn']) == (has(self.values) && size(self.values) >
                          0)
                    maxItems: 64
                    type: array
                  matchLabels:
                    additionalProperties:
                      type: string
                    description: Labels that must have these values.
                    type: object
                type: object
              prices:
                additionalProperties:
                  minimum: 0.0
                  type: number
                description: |-
                  What an on-demand instance costs for an hour, by instance type. Other types have AWS's list price.

                  List prices are for Linux, in dollars or in China in yuan, and are read every 12 hours. Spot prices are read
                  every hour. A node with pods and no price is neither removed under Balanced nor replaced.
                maxProperties: 2000
                type: object
              rebalance:
                description: What to do on a rebalance recommendation.
                nullable: true
                properties:
                  action:
                    default: Drain
                    description: |-
                      Drain, Cordon, Ignore or Replace. Replace launches another node before it drains and terminates this one.

                      Replace is outside the budgets, and drains as Drain does if it cannot start. A replacement that gets a
                      recommendation in its first hour works on for 5 minutes, and twice as long each time that this repeats. In a
                      group with Capacity Rebalancing it launches nothing.
                    enum:
                    - Drain
                    - Cordon
                    - Ignore
                    - Replace
                    type: string
                type: object
              repair:
                description: |-
                  Drains and replaces unhealthy nodes.

                  A node that recovers before its termination goes back to work. Instances in a warm pool or in Standby are left
                  alone.
                nullable: true
                properties:
                  backoff:
                    default: 5m
                    description: >-
                      How long to wait before repairing a repair's replacement. It doubles each time,
                      up to 16 times this.
                    maxLength: 32
                    minLength: 2
                    pattern: ^([0-9]+d)?([0-9]+h)?([0-9]+m)?([0-9]+s)?$
                    type: string
                  conditions:
                    default:
                    - status: "False"
                      timeout: 5m
                      type: Ready
                    - status: Unknown
                      timeout: 5m
                      type: Ready
                    description: |-
                      A node is unhealthy once any of these has held for its timeout. The default is Ready being False or Unknown for
                      5m.

                      A rule that most Ready nodes match stops all repairs, since it is probably a mistake.
                    items:
                      properties:
                        status:
                          description: The status that is unhealthy.
                          enum:
                          - "True"
                          - "False"
                          - Unknown
                          type: string
                        timeout:
                          description: How long the condition must have had that status.
                          maxLength: 32
                          minLength: 2
                          pattern: ^([0-9]+d)?([0-9]+h)?([0-9]+m)?([0-9]+s)?$
                          type: string
                        type:
                          description: The type of a Node condition.
                          minLength: 1
                          type: string
                      required:
                      - status
                      - timeout
                      - type
                      type: object
                    maxItems: 50
                    type: array
                  drainTimeout:
                    default: 2m
                    description: >-
                      How long the drain may take. Pods that a PodDisruptionBudget still holds are
                      deleted before it ends.
                    maxLength: 32
                    minLength: 2
                    pattern: ^([0-9]+d)?([0-9]+h)?([0-9]+m)?([0-9]+s)?$
                    type: string
                  maxUnhealthy:
                    default: 20%
                    description: |-
                      With more unhealthy nodes than this, none is repaired. A percentage is rounded up.

                      Nodes that are still within their timeout count too, unless they are younger than startupTimeout.
                    minimum: 0.0
                    nullable: true
                    pattern: ^((100|[0-9]{1,2})%|[0-9]{1,6})$
                    x-kubernetes-int-or-string: true
                  startupTimeout:
                    default: 10m
                    description: |-
                      An instance is unhealthy if it has no Node this long after its launch. 0s turns this off.

                      For one that comes from a warm pool or loses its Node, the time counts from when vacate sees that.
                    maxLength: 32
                    minLength: 2
                    pattern: ^([0-9]+d)?([0-9]+h)?([0-9]+m)?([0-9]+s)?$
                    type: string
                type: object
              replacement:
                description: |-
                  Replaces outdated nodes. `vacate roll` needs this section too.

                  Zones take turns, and the oldest node goes first. A node is passed over while a pod asks not to be disrupted, or
                  the Eviction API would refuse one. So a crashing lone replica blocks its node, unless its PodDisruptionBudget
                  has unhealthyPodEvictionPolicy: AlwaysAllow. Rolling the template back calls off the replacements that have not
                  entered Standby.
                nullable: true
                properties:
                  drainTimeout:
                    default: 15m
                    description: How long a drain may take.
                    maxLength: 32
                    minLength: 2
                    pattern: ^([0-9]+d)?([0-9]+h)?([0-9]+m)?([0-9]+s)?$
                    type: string
                  earlyCordon:
                    default: false
                    description: |-
                      Cordons outdated nodes once a replacement has joined, so that pods move only once.

                      In a zone with no new node yet, the last outdated one stays open. The cordons are lifted while the roll stands
                      still. A blocked node is also cordoned for drainTimeout, in case an operator then moves its pod.
                    type: boolean
                  gates:
                    default: {}
                    description: |-
                      HTTP endpoints that must agree to each node's steps. Each has a url, a timeout and an onTimeout.

                      vacate posts JSON with stage, policy, group, instanceId, node and reason every 2 seconds, until the answer is
                      2xx. It follows no redirect and uses no proxy. A gate may be asked again after it has agreed. Repairs and
                      interruptions do not ask.
                    properties:
                      afterDrain:
                        description: This gate is asked between the drain and the termination.
                        nullable: true
                        properties:
                          onTimeout:
                            default: Halt
                            description: Halt starts on no other node until it agrees. Continue goes on without it.
                            enum:
                            - Halt
                            - Continue
                            type: string
                          timeout:
                            default: 10m
                            description: How long the gate may take to agree.
                            maxLength: 32
                            minLength: 2
                            pattern: ^([0-9]+d)?([0-9]+h)?([0-9]+m)?([0-9]+s)?$
                            type: string
                          url:
                            description: The URL that vacate posts to.
                            maxLength: 2048
                            pattern: ^https?://\S+$
                            type: string
                        required:
                        - url
                        type: object
                      afterTermination:
                        description: >-
                          This gate is asked after the termination, before the node's place in the budget
                          is free.
                        nullable: true
                        properties:
                          onTimeout:
                            default: Halt
                            description: Halt starts on no other node until it agrees. Continue goes on without it.
                            enum:
                            - Halt
                            - Continue
                            type: string
                          timeout:
                            default: 10m
                            description: How long the gate may take to agree.
                            maxLength: 32
                            minLength: 2
                            pattern: ^([0-9]+d)?([0-9]+h)?([0-9]+m)?([0-9]+s)?$
                            type: string
                          url:
                            description: The URL that vacate posts to.
                            maxLength: 2048
                            pattern: ^https?://\S+$
                            type: string
                        required:
                        - url
                        type: object
                      beforeDrain:
                        description: This gate is asked before the node is cordoned.
                        nullable: true
                        properties:
                          onTimeout:
                            default: Halt
                            description: Halt starts on no other node until it agrees. Continue goes on without it.
                            enum:
                            - Halt
                            - Continue
                            type: string
                          timeout:
                            default: 10m
                            description: How long the gate may take to agree.
                            maxLength: 32
                            minLength: 2
                            pattern: ^([0-9]+d)?([0-9]+h)?([0-9]+m)?([0-9]+s)?$
                            type: string
                          url:
                            description: The URL that vacate posts to.
                            maxLength: 2048
                            pattern: ^https?://\S+$
                            type: string
                        required:
                        - url
                        type: object
                    type: object
                  maxAge:
                    description: Replaces nodes that are older than this. It must be longer than readyTimeout.
                    maxLength: 32
                    minLength: 2
                    nullable: true
                    pattern: ^([0-9]+d)?([0-9]+h)?([0-9]+m)?([0-9]+s)?$
                    type: string
                  onDrainTimeout:
                    default: Halt
                    description: >-
                      Halt starts on no other node until the drain ends. Continue deletes the pods
                      and terminates the instance.
                    enum:
                    - Halt
                    - Continue
                    type: string
                  onDrift:
                    default: false
                    description: |-
                      Replaces nodes that were not launched as their group would launch them now.

                      $Latest, $Default and mixed-instance overrides are resolved. What cannot be resolved has not drifted.
                    type: boolean
                  onImageDrift:
                    description: |-
                      Also replaces nodes whose template's `resolve:ssm:` parameter has come to name another AMI.

                      It takes the Terraform module's allow_image_drift.
                    type: boolean
                  order:
                    default: LaunchFirst
                    description: |-
                      LaunchFirst has the replacement Ready before the drain. TerminateFirst needs no extra node.

                      LaunchFirst puts the instance in Standby, which takes it out of its group's load balancers before the
                      replacement is Ready.
                    enum:
                    - LaunchFirst
                    - TerminateFirst
                    type: string
                  pause:
                    description: >-
                      How long to wait after one node's termination before starting on the next in
                      its group.
                    maxLength: 32
                    minLength: 2
                    nullable: true
                    pattern: ^([0-9]+d)?([0-9]+h)?([0-9]+m)?([0-9]+s)?$
                    type: string
                  readinessGates:
                    description: Label selectors that a new node must all match before it counts as Ready.
                    items:
                      description: >-
                        Selects by labels. All of its terms must hold, so an empty one selects
                        everything.
                      properties:
                        matchExpressions:
                          description: Further requirements.
                          items:
                            properties:
                              key:
                                description: The label.
                                type: string
                              operator:
                                description: How it is tested.
                                enum:
                                - In
                                - NotIn
                                - Exists
                                - DoesNotExist
                                type: string
                              values:
                                description: The values for `In` and `NotIn`.
                                items:
                                  type: string
                                type: array
                            required:
                            - key
                            - operator
                            type: object
                            x-kubernetes-validations:
                            - message: In and NotIn need values, and the other operators take none
                              rule: >-
                                (self.operator in ['In', 'NotIn']) == (has(self.values) && size(self.values) >
                                0)
                          maxItems: 64
                          type: array
                        matchLabels:
                          additionalProperties:
                            type: string
                          description: Labels that must have these values.
                          type: object
                      type: object
                    maxItems: 16
                    type: array
                  readyTimeout:
                    default: 15m
                    description: >-
                      If a replacement is not Ready in this time, the roll is reported as halted. It
                      goes on when one is.
                    maxLength: 32
                    minLength: 2
                    pattern: ^([0-9]+d)?([0-9]+h)?([0-9]+m)?([0-9]+s)?$
                    type: string
                type: object
              scaleDown:
                description: |-
                  Removes nodes that are not needed. vacate does not add them again when the load grows.

                  Empty nodes go first, then outdated ones, and underused ones only while no roll is moving. One batch is removed
                  at a time in the whole cluster. It takes the chart's allowScaleDown.
                nullable: true
                properties:
                  after:
                    default: 10m
                    description: |-
                      How long a node must have been spare.

                      A restart of the controller starts the count again.
                    maxLength: 32
                    minLength: 2
                    pattern: ^([0-9]+d)?([0-9]+h)?([0-9]+m)?([0-9]+s)?$
                    type: string
                  drainTimeout:
                    default: 10m
                    description: A drain that takes longer is called off.
                    maxLength: 32
                    minLength: 2
                    pattern: ^([0-9]+d)?([0-9]+h)?([0-9]+m)?([0-9]+s)?$
                    type: string
                  ignoreOtherScalers:
                    default: false
                    description: Also shrinks groups that cluster-autoscaler or a scaling policy manages.
                    type: boolean
                  replaceWithCheaper:
                    description: |-
                      Also launches a cheaper node in another of the groups, to take the place of one or several.

                      It replaces no more nodes at once than the budget allows. The group must be fit to be a fallback group, name its
                      instance types, not protect new instances from scale-in, and stay even across its zones. A new node that does
                      not suit is removed again, and its group is passed over for an hour or more, or until the policy is edited. It
                      takes the Terraform module's allow_replace_with_cheaper.
                    type: boolean
                  settleTime:
                    default: 15s
                    description: |-
                      How long to wait between tainting a node and checking it again, so that pods that are being bound to it can
                      land.
                    maxLength: 32
                    minLength: 2
                    pattern: ^([0-9]+d)?([0-9]+h)?([0-9]+m)?([0-9]+s)?$
                    type: string
                  when:
                    default: Empty
                    description: |-
                      Empty removes nodes with no pods to move. Underutilized also removes those whose pods fit on the others.
                      Balanced does so only if the saving is worth the disruption.

                      For Balanced, the share of the policy's cost that is saved must be at least half the share of its disruption. A
                      node's disruption is 1, plus for each pod 1 + deletion cost / 2^27 + priority / 2^25, kept between 0 and 10.
                    enum:
                    - Empty
                    - Underutilized
                    - Balanced
                    type: string
                type: object
              windows:
                description: |-
                  The times at which rolls and scale-down may start. With none, they may start at any time.

                  A reason that no window is for may start at any time too. Work that has begun goes on when its window closes.
                  Repairs, AWS's notices, fallback launches and `vacate replace` never wait. A window that never opens makes the
                  policy invalid.
                items:
                  properties:
                    duration:
                      description: How long it stays open each time.
                      maxLength: 32
                      minLength: 2
                      pattern: ^([0-9]+d)?([0-9]+h)?([0-9]+m)?([0-9]+s)?$
                      type: string
                    reasons:
                      description: The reasons that it is for, as in a budget. The default is all.
                      items:
                        enum:
                        - Drifted
                        - Expired
                        - Requested
                        - Empty
                        - Underutilized
                        type: string
                      type: array
                    schedule:
                      description: When it opens, as five cron fields or a name such as `@daily`.
                      type: string
                    timeZone:
                      description: The schedule's IANA time zone. The default is UTC.
                      nullable: true
                      type: string
                  required:
                  - duration
                  - schedule
                  type: object
                maxItems: 50
                type: array
            type: object
          status:
            description: What vacate sees and does under a policy.
            nullable: true
            properties:
              allowedDisruptions:
                default: 0
                description: How many more may be disrupted now, for the reason with the most room.
                format: uint
                minimum: 0.0
                type: integer
              blocked:
                description: >-
                  Blocked nodes that earlyCordon has lately cordoned, in case an operator moves
                  their pods.
                items:
                  description: A node whose drain would get stuck.
                  properties:
                    cordoned:
                      description: >-
                        When it was cordoned. It stays so for drainTimeout, and is tried again after
                        four times as long.
                      type: string
                    node:
                      description: Its name.
                      type: string
                  type: object
                  x-kubernetes-preserve-unknown-fields: true
                type: array
              conditions:
                default: []
                description: |-
                  Valid, Conflict, Progressing, Halted, RepairAllowed and Stranded; with a capacity section, also CapacityShort
                  and FallbackReady; once it has been paused, also Paused. Progressing says why nothing is moving.
                items:
                  description: A condition, in the usual form.
                  properties:
                    lastTransitionTime:
                      description: When the status last changed.
                      type: string
                    message:
                      description: Why, for people.
                      type: string
                    reason:
                      description: Why, in one word.
                      type: string
                    status:
                      description: True or False.
                      type: string
                    type:
                      description: Its type.
                      type: string
                  type: object
                  x-kubernetes-preserve-unknown-fields: true
                type: array
              cost:
                description: What its nodes cost.
                nullable: true
                properties:
                  hourly:
                    default: 0.0
                    description: For an hour, as far as their prices are known.
                    minimum: 0.0
                    type: number
                  openSavings:
                    default: 0.0
                    description: What the listed moves would save in an hour.
                    minimum: 0.0
                    type: number
                  unpricedNodes:
                    default: 0
                    description: Those whose price is not.
                    format: uint
                    minimum: 0.0
                    type: integer
                type: object
                x-kubernetes-preserve-unknown-fields: true
              disrupted:
                default: 0
                description: "What counts against the budget: nodes that are not Ready, leaving or missing."
                format: uint
                minimum: 0.0
                type: integer
              groups:
                default: []
                description: The groups that it covers.
                items:
                  properties:
                    awaitingSince:
                      description: Since when its current roll has lacked Ready replacements.
                      nullable: true
                      type: string
                    failedMoves:
                      description: How many moves into it have failed in a row.
                      format: uint32
                      minimum: 0.0
                      nullable: true
                      type: integer
                    lastRebalance:
                      description: When a replacement for a rebalance recommendation last began.
                      nullable: true
                      type: string
                    lastRepair:
                      description: When a repair last began.
                      nullable: true
                      type: string
                    lastReplacement:
                      description: When a node's replacement last ended.
                      nullable: true
                      type: string
                    name:
                      default: ""
                      description: Its name.
                      type: string
                    outdatedArrival:
                      description: The replacement that came from the warm pool outdated, and halts the roll.
                      nullable: true
                      type: string
                    passedOver:
                      description: Why no cheaper node is launched in it.
                      nullable: true
                      type: string
                    passedOverUntil:
                      description: >-
                        Until when that is so because it was short of capacity, or a move into it
                        failed.
                      nullable: true
                      type: string
                    repeatedRebalances:
                      description: How many of those in a row were of an earlier one's replacement.
                      format: uint32
                      minimum: 0.0
                      nullable: true
                      type: integer
                    repeatedRepairs:
                      default: 0
                      description: How many repairs in a row were of a repair's replacement.
                      format: uint32
                      minimum: 0.0
                      type: integer
                    restoredSince:
                      description: Since when it has had its capacity back, while fallback nodes stand in for it.
                      nullable: true
                      type: string
                    rollStarted:
                      description: >-
                        When its current roll began. Nodes that joined since are replacements, and must
                        pass the readiness gates.
                      nullable: true
                      type: string
                    shortSince:
                      description: Since when it has had less than its desired capacity.
                      nullable: true
                      type: string
                  type: object
                  x-kubernetes-preserve-unknown-fields: true
                type: array
              inProgress:
                default: []
                description: The instances being retired.
                items:
                  description: An instance that is being retired.
                  properties:
                    admitted:
                      description: When it was admitted.
                      type: string
                    group:
                      description: Its group.
                      type: string
                    instance:
                      description: Its id.
                      type: string
                    launchFirst:
                      description: Whether its replacement is launched first.
                      type: boolean
                    node:
                      description: Its Node.
                      nullable: true
                      type: string
                    phase:
                      description: |-
                        How far it has got.

                        Queued is cordoned early, and waits for its turn. Settling is tainted for scale-down, and will be checked again.
                        Launching waits in Standby for its replacement. BeforeDrain, AfterDrain and AfterTermination are the gates.
                      type: string
                    reason:
                      description: |-
                        Why it goes.

                        Unhealthy and NeverJoined are repairs. Drifted, Expired (by maxAge) and Requested (by `vacate roll` or `vacate
                        replace`) are rolls. Rebalance and Maintenance are the action Replace. Empty and Underutilized are scale-down.
                        Interrupted is launchOnWarning, and FailedLaunch removes an instance that vacate launched in vain.
                      type: string
                    saving:
                      description: What its removal saves in an hour, if it needs no new node.
                      minimum: 0.0
                      nullable: true
                      type: number
                    since:
                      description: When it got there.
                      type: string
                  type: object
                  x-kubernetes-preserve-unknown-fields: true
                type: array
              kept:
                default: []
                description: Nodes that scale-down leaves for a reason other than having pods; at most 100.
                items:
                  description: A node that is not removed.
                  properties:
                    node:
                      description: Its name.
                      type: string
                    reason:
                      description: What keeps it.
                      type: string
                  type: object
                  x-kubernetes-preserve-unknown-fields: true
                type: array
              launches:
                description: >-
                  The instances that vacate has launched and still answers for, and the launches
                  that have lately failed.
                items:
                  description: A launch. It is stored before the call is made.
                  properties:
                    desired:
                      description: >-
                        The group's desired capacity when it last listed the instance. If that has
                        fallen, the instance is not replaced.
                      format: uint
                      minimum: 0.0
                      nullable: true
                      type: integer
                    ended:
                      description: When the last of them went, or the rest were left.
                      nullable: true
                      type: string
                    failure:
                      description: Why it failed.
                      nullable: true
                      type: string
                    forGroup:
                      description: The group that was short of capacity, or that has the first of the dearer nodes.
                      type: string
                    group:
                      description: The group to launch it in.
                      type: string
                    hourlyCost:
                      description: What they cost for an hour.
                      minimum: 0.0
                      nullable: true
                      type: number
                    instance:
                      description: The instance, or the one that its group has put in its place.
                      nullable: true
                      type: string
                    nodes:
                      description: For a Consolidation, the nodes that it replaces.
                      items:
                        type: string
                      type: array
                    purpose:
                      description: |-
                        Fallback, for a group that cannot launch; Return, to take the pods of a fallback node; or Consolidation, to take
                        the place of dearer nodes.
                      type: string
                    ready:
                      description: When its Node was first seen Ready.
                      nullable: true
                      type: string
                    remaining:
                      description: Those of their instances that have yet to be removed.
                      items:
                        type: string
                      type: array
                    replaces:
                      description: For a Return, the fallback instance whose pods it is to take.
                      nullable: true
                      type: string
                    requested:
                      description: When it was decided.
                      type: string
                    since:
                      description: >-
                        When it got its instance, or one in place of a Ready one, or failed. Until
                        then, when it was decided.
                      type: string
                    token:
                      description: The ClientToken, with which the call can be repeated.
                      type: string
                    zone:
                      description: Its zone.
                      type: string
                  type: object
                  x-kubernetes-preserve-unknown-fields: true
                type: array
              moves:
                description: What scale-down could do and has not begun; at most 100.
                items:
                  description: >-
                    Nodes that could go, and the cheaper one that would take their place if they
                    need one.
                  properties:
                    group:
                      description: The new node's group.
                      nullable: true
                      type: string
                    monthlySaving:
                      description: What that saves in 730 hours, if the prices are known.
                      minimum: 0.0
                      nullable: true
                      type: number
                    nodes:
                      description: Their names.
                      items:
                        type: string
                      type: array
                    pods:
                      description: The first ten of them.
                      items:
                        type: string
                      type: array
                    restarts:
                      description: How many pods it restarts.
                      format: uint
                      minimum: 0.0
                      type: integer
                    zone:
                      description: Its zone.
                      nullable: true
                      type: string
                  type: object
                  x-kubernetes-preserve-unknown-fields: true
                type: array
              nodes:
                default: 0
                description: The nodes that it covers.
                format: uint
                minimum: 0.0
                type: integer
              observedGeneration:
                default: 0
                description: The generation of the spec that this is about.
                format: int64
                type: integer
              outdated:
                default: 0
                description: Those that are still to be replaced, or being replaced.
                format: uint
                minimum: 0.0
                type: integer
              replaceBefore:
                description: >-
                  The vacate.dev/replace-before annotation that this is about, once its time has
                  come.
                nullable: true
                type: string
              requests:
                description: The answers to the requests to replace one node.
                items:
                  description: The answer to a request to replace one instance.
                  properties:
                    group:
                      description: The instance's group, if that is one of the policy's.
                      nullable: true
                      type: string
                    instance:
                      description: The instance.
                      type: string
                    message:
                      description: Why it is refused.
                      nullable: true
                      type: string
                    node:
                      description: The Node that the request names.
                      type: string
                    requested:
                      description: When the request was made.
                      type: string
                    state:
                      description: Accepted, Refused, Done, or Withdrawn while what was begun is undone.
                      type: string
                  type: object
                  x-kubernetes-preserve-unknown-fields: true
                type: array
              unhealthy:
                default: 0
                description: Those that match a repair condition, and instances that never joined.
                format: uint
                minimum: 0.0
                type: integer
              wouldDisrupt:
                default: []
                description: In Observe mode, those that would be.
                items:
                  description: An instance that is being retired.
                  properties:
                    admitted:
                      description: When it was admitted.
                      type: string
                    group:
                      description: Its group.
                      type: string
                    instance:
                      description: Its id.
                      type: string
                    launchFirst:
                      description: Whether its replacement is launched first.
                      type: boolean
                    node:
                      description: Its Node.
                      nullable: true
                      type: string
                    phase:
                      description: |-
                        How far it has got.

                        Queued is cordoned early, and waits for its turn. Settling is tainted for scale-down, and will be checked again.
                        Launching waits in Standby for its replacement. BeforeDrain, AfterDrain and AfterTermination are the gates.
                      type: string
                    reason:
                      description: |-
                        Why it goes.

                        Unhealthy and NeverJoined are repairs. Drifted, Expired (by maxAge) and Requested (by `vacate roll` or `vacate
                        replace`) are rolls. Rebalance and Maintenance are the action Replace. Empty and Underutilized are scale-down.
                        Interrupted is launchOnWarning, and FailedLaunch removes an instance that vacate launched in vain.
                      type: string
                    saving:
                      description: What its removal saves in an hour, if it needs no new node.
                      minimum: 0.0
                      nullable: true
                      type: number
                    since:
                      description: When it got there.
                      type: string
                  type: object
                  x-kubernetes-preserve-unknown-fields: true
                type: array
              wouldLaunch:
                description: In Observe mode, those that it would launch.
                items:
                  description: One instance to launch.
                  properties:
                    forGroup:
                      description: The group that was short of capacity, or that has the first of the dearer nodes.
                      type: string
                    group:
                      description: The group to launch it in.
                      type: string
                    purpose:
                      description: |-
                        Fallback, for a group that cannot launch; Return, to take the pods of a fallback node; or Consolidation, to take
                        the place of dearer nodes.
                      type: string
                    zone:
                      description: Its zone.
                      type: string
                  type: object
                  x-kubernetes-preserve-unknown-fields: true
                type: array
            type: object
            x-kubernetes-preserve-unknown-fields: true
        required:
        - spec
        title: DisruptionPolicy
        type: object
    served: true
    storage: true
    subresources:
      status: {}
