//! Every released name, by module. That it compiles is the test.

#![expect(unused_imports, reason = "the imports are what is checked")]

/// The traits that were derived.
mod traits {
    pub use std::{
        clone::Clone,
        cmp::{Eq, Ord, PartialEq, PartialOrd},
        default::Default,
        error::Error,
        fmt::Debug,
        hash::Hash,
        marker::Copy,
    };

    pub use schemars::JsonSchema;
    pub use serde::{Serialize, de::DeserializeOwned};
}

/// Each entry is `Name: derives { public fields } [methods and constants];`.
macro_rules! structs {
    ($($name:ident $(: $($derive:ident)+)? $({ $($field:tt)+ })? $([$($item:ident)+])?;)+) => {$(
        const _: fn(&released::$name) = |it| {
            fn implements<T: Sized $($(+ super::traits::$derive)+)?>(_: &T) {}
            implements(it);
            $($(let _ = &it.$field;)+)?
            $($(let _ = released::$name::$item;)+)?
        };
    )+};
}

/// The same with variants in place of fields. They must be importable, which they are not through a type alias.
macro_rules! enums {
    ($($name:ident: $($derive:ident)+ { $($variant:ident)+ } $([$($item:ident)+])?;)+) => {$(
        structs! { $name: $($derive)+ $([$($item)+])?; }
        const _: () = { use released::$name::*; };
        const _: () = { use released::$name::{$($variant),+}; };
    )+};
}

macro_rules! others {
    ($($name:ident)+) => { use released::{$($name),+}; };
}

mod root {
    use vacate_core as released;

    structs! {
        Config: Clone Debug Default { dry_run cordon_only ignore_managed_tag claim_nodeless taint_effect
            out_of_service_taint exclude_from_load_balancers refuse_daemon_sets refuse_local_data pod_grace
            overdue_after completion_delay heartbeats maintenance_lead_time rebalance_restore_after stop_before_deadline
            volume_timeout load_balancer_timeout stop_daemon_sets do_not_disrupt_timeout surge_timeout policies
            own_pod };
        Detached: Clone Debug PartialEq Eq Serialize DeserializeOwned { replica_set hash since };
        Event: Clone Debug PartialEq Eq Serialize DeserializeOwned { cause id sent deadline } [SWEPT nth_id];
        Facts: Clone Debug Default PartialEq Eq { managed membership group state launched dns_name instance_type zone
            account lifecycle } [succeeding];
        Failure: Clone Debug PartialEq Eq Error { kind message } [new unavailable is_refusal];
        Heartbeats: Clone Copy Debug PartialEq Eq { interval until };
        Hook: Clone Debug PartialEq Eq PartialOrd Ord Serialize DeserializeOwned { group name to_warm_pool };
        InstanceId: Clone Debug PartialEq Eq PartialOrd Ord Hash Serialize DeserializeOwned [parse from_provider_id
            as_str];
        Maintenance: Clone Debug Default PartialEq Eq Serialize DeserializeOwned { health_arn ec2_event_id end };
        Node: Clone Debug Default PartialEq { name uid version created provider_id hostname readiness boot_id
            unschedulable taints load_balancer_label scale_down_disabled has_volumes stored details } [instance
            belongs_to];
        NodeCondition: Clone Debug Default PartialEq Eq DeserializeOwned { r#type status since };
        NodeDetails: Clone Debug Default PartialEq Eq { labels addresses conditions protected };
        Notice: Clone Debug PartialEq Eq { instance event withdrawn token } [new];
        OwnPod: Clone Debug PartialEq Eq { name namespace node };
        Owner: Clone Debug Default PartialEq Eq PartialOrd Ord { kind name uid };
        Patch: Clone Debug PartialEq { base unschedulable taints load_balancer_label scale_down_disabled record }
            [changes_marks];
        Pod: Clone Debug Default PartialEq Eq { namespace name uid version created deletion grace labels owner mirror
            finished local_data claims critical ready protection detached } [daemon_set replica_set stays];
        Protection: Clone Debug PartialEq Eq { annotation until } [of];
        Reason: Clone Debug PartialEq Eq Serialize DeserializeOwned { event stage since boot_id } [holds];
        Record: Clone Debug PartialEq Eq Serialize DeserializeOwned { instance reasons marked detached_pods waiting_for
            reported } [parse at any_at holds leading_reason];
        Retirement: Clone Debug PartialEq Eq Serialize DeserializeOwned { policy why phase launch_first };
        Taint: Clone Debug Default PartialEq Eq Serialize DeserializeOwned { key value effect time_added };
        VolumeClaim: Clone Debug PartialEq Eq { name ephemeral };
    }

    enums! {
        Cause: Clone Debug PartialEq Eq Serialize DeserializeOwned { SpotInterruption Rebalance StateChange
            CapacityReservationInterruption TerminateHook ScaleIn LaunchHook ScheduledChange Retirement Replacement }
            [kind terminate_hook retirement is_unavoidable];
        DecodeError: Debug Error { Json UnknownShape Missing Invalid UnconfirmedSubscription Wrapped };
        Decoded: Clone Debug PartialEq Eq { Notices Irrelevant };
        FailureKind: Clone Copy Debug PartialEq Eq { Denied Rejected Throttled Unavailable } [name];
        InstanceState: Clone Copy Debug Default PartialEq Eq Serialize DeserializeOwned { Pending Running Stopping
            Stopped ShuttingDown Terminated } [parse name];
        Membership: Clone Copy Debug Default PartialEq Eq { Unknown Ours Foreign };
        Outcome: Clone Copy Debug PartialEq Eq PartialOrd Ord Serialize DeserializeOwned { Drained Cordoned Overdue
            Missed Restored Terminated } [name];
        Readiness: Clone Copy Debug Default PartialEq Eq { Ready NotReady Unreachable };
        RecordError: Clone Debug PartialEq Eq Error { Damaged Newer Misplaced };
        SpotAction: Clone Copy Debug PartialEq Eq Serialize DeserializeOwned { Terminate Stop Hibernate };
        Stage: Clone Copy Debug PartialEq Eq Serialize DeserializeOwned { Scheduled Open Settled Ended };
        Stored: Clone Debug Default PartialEq { Nothing Record Unreadable } [read record];
        Why: Clone Copy Debug PartialEq Eq Serialize DeserializeOwned JsonSchema { Unhealthy NeverJoined Drifted Expired
            Requested Rebalance Maintenance Empty Underutilized };
    }

    others! {
        Answer CallObserver LOAD_BALANCER_LABEL LOAD_BALANCER_LABEL_VALUE RECORD_ANNOTATION
        SCALE_DOWN_DISABLED_ANNOTATION TEMPLATE_HASH_LABEL TimeExt decode excerpt first_few parse_duration
    }
}

mod case {
    use vacate_core::case as released;

    structs! {
        Case: Debug [new observe decide record node facts is_stranded];
        Decision: Debug { effects wake closed };
        HookTimeouts: Clone Copy Debug PartialEq Eq { heartbeat global };
        Priority: Clone Copy Debug PartialEq Eq PartialOrd Ord { lane deadline since };
        Ticket: Clone Copy Debug PartialEq Eq PartialOrd Ord Hash { 0 };
    }

    enums! {
        Disposition: Clone Copy Debug PartialEq Eq { Drained Cordoned Lost Scheduled Launched Over NoNode Gone Unmanaged
            Foreign Unclaimed DryRun } [deletes_message name];
        DrainInput: Debug { Reset Applied Deleted Interrupted Fenced Listed Evicted DaemonSetFound Stopped Surge Held };
        DrainRequest: Debug { Fence List Evict FindDaemonSet Stop Surge Volumes Targets };
        Effect: Debug { Describe Search CheckGroup Patch Hook Group Gate AwaitWorker FreeWorker StartDrain Drain
            EndDrain Unhide Settle Report };
        Eviction: Clone Debug PartialEq Eq { Accepted Gone Budget Failed };
        GroupRequest: Clone Debug PartialEq Eq { EnterStandby Terminate Remove Release };
        Hold: Clone Copy Debug PartialEq Eq { Volumes LoadBalancers };
        HookAnswer: Debug { Described Heartbeat Completed };
        HookRequest: Clone Debug PartialEq Eq { Describe Heartbeat Complete };
        Input: Debug { Notice Node NodeDeleted Claimed Remembered Described Searched GroupChecked Patched Hook Directive
            Handling Retired Worker Drain };
        Lane: Clone Copy Debug PartialEq Eq PartialOrd Ord { Mark Urgent Retry Patient Background };
        Report: Clone Debug PartialEq Eq { Accepted InStandby Marked Surveyed Evicted Stopped Detached SurgeSkipped
            StoppedWaiting WouldEvict Abandoned Waiting Outcome HookAnswered Settled Failed };
        Step: Clone Copy Debug PartialEq Eq { Mark Heartbeat CompleteHook Retire Release };
        SurgeAnswer: Debug { Inspected Detached Replaced Reattached };
        SurgeRequest: Clone Copy Debug PartialEq Eq { Inspect Detach CheckReplacement Reattach };
        SurgeVerdict: Clone Debug PartialEq Eq { NotAsked Wanted Impossible };
    }
}

mod fit {
    use vacate_core::fit as released;

    structs! {
        Budgets: Default [new];
        Claim: Clone Debug Default { volume is_shareable };
        Identity: Debug Default PartialEq Eq Hash { namespace labels };
        Layout: Clone Debug Default { nodes pods claims volumes attach_limits namespaces } [PENDING load simulation];
        Load: Clone Debug PartialEq { movable cost obstacle };
        Machine: Clone Debug Default { labels taints allocatable takes_pods };
        Needs: Debug Default PartialEq Eq Hash { requests placement ports affinity anti_affinity spreads inline_disks
            unmodelled };
        NodeSelector: Clone Debug Default PartialEq Eq Hash DeserializeOwned [label];
        Placement: Clone Debug Default PartialEq Eq Hash { selectors tolerations };
        PodSelector: Clone Debug Default PartialEq Eq Hash DeserializeOwned { label_selector namespaces
            namespace_selector };
        Simulation [without];
        Spread: Clone Debug Default PartialEq Eq Hash { term max_skew min_domains honors_affinity honors_taints };
        Tenant: Clone Debug { identity needs claims role progress protection priority deletion_cost };
        Term: Clone Debug Default PartialEq Eq Hash DeserializeOwned { pods topology_key };
        Toleration: Clone Debug Default PartialEq Eq Hash DeserializeOwned;
        Volume: Clone Debug Default PartialEq Eq Hash { selectors driver is_unmodelled };
    }

    enums! {
        Progress: Clone Copy Debug PartialEq Eq { New Refused Nominated Unready Ready Terminating };
        Role: Clone Copy Debug PartialEq Eq { Replica Stateful Bare Fixture };
    }

    others! {
        Amounts AttachLimits Labels Table Tenants
    }
}

mod policy {
    use vacate_core::policy as released;

    structs! {
        Candidate: Clone Debug PartialEq Eq { instance node may_move_pods };
        Check: Clone Debug { time obstacle };
        Condition: Clone Debug PartialEq Eq Serialize DeserializeOwned JsonSchema { r#type status reason message
            last_transition_time } [trouble holds];
        DisruptionBudget: Clone Debug { namespace name selector allows allows_unready };
        Entry: Clone Debug PartialEq Eq Serialize DeserializeOwned JsonSchema { instance node group reason launch_first
            phase since admitted };
        Gate: Clone PartialEq Eq Serialize DeserializeOwned JsonSchema { url };
        GateCall: Clone Debug PartialEq Eq Serialize { gate stage policy group instance_id node reason };
        Group: Clone Debug Default { name tags tagged_ours desired min launch overrides launch_suspended
            rebalance_suspended has_scaling_policy refreshing balanced members };
        GroupSelector: Clone Debug Default PartialEq Eq PartialOrd Ord Serialize DeserializeOwned JsonSchema { names
            tags };
        Handling: Clone Copy Debug Default PartialEq Eq { rebalance maintenance lead_time };
        Inquiry: Clone Debug Default PartialEq Eq { candidates lineups rechecks leaving };
        Kept: Clone Debug PartialEq Eq PartialOrd Ord Serialize DeserializeOwned JsonSchema { node reason };
        LabelSelector: Clone Debug Default PartialEq Eq Hash Serialize DeserializeOwned JsonSchema [require];
        Limits: Clone Copy Debug Default { parallel_rolls extra_nodes ignore_managed_tag maintenance_lead_time
            dry_run };
        Mandate: Clone Debug PartialEq Eq { group why launch_first replacement_lacks confirmed early_cordon force_after
            before_drain after_drain };
        Member: Clone Debug { instance lifecycle zone instance_type weight protected launch node facts };
        Occupancy: Clone Debug Default { time findings together rechecks };
        Plan: Debug Default { statuses notices directives shielded handling to_check inquiry called_off gates groups };
        Policy: Clone Debug { name uid generation created groups spec replace_before status } [read];
        PolicySpec: Clone Debug PartialEq Eq Serialize DeserializeOwned JsonSchema { groups node_selector mode budgets
            rebalance maintenance repair replacement scale_down };
        PolicyStatus: Clone Debug Default PartialEq Eq Serialize DeserializeOwned JsonSchema { observed_generation
            replace_before conditions nodes unhealthy outdated disrupted allowed_disruptions in_progress would_disrupt
            kept groups } [condition];
        TypeOverride: Clone Debug PartialEq Eq { instance_type launch };
        World { policies groups stale checks occupancy gates_passed limits now };
    }

    enums! {
        Action: Clone Copy Debug Default PartialEq Eq Serialize DeserializeOwned JsonSchema { Drain Cordon Ignore
            Replace };
        Directive: Clone Debug PartialEq Eq { Queue Proceed Suspend Withdraw };
        Finding: Clone Debug PartialEq { Spare InUse Kept };
        GateStage: Clone Copy Debug PartialEq Eq Serialize { BeforeDrain AfterDrain AfterTermination };
        Launch: Clone Debug PartialEq Eq { Configuration Template };
        Lifecycle: Clone Copy Debug PartialEq Eq { Pending InService Standby Terminating Out } [parse];
        Mode: Clone Copy Debug Default PartialEq Eq Serialize DeserializeOwned JsonSchema { Act Observe Paused };
        Phase: Clone Copy Debug PartialEq Eq PartialOrd Ord Serialize DeserializeOwned JsonSchema { Queued Admitted
            Settling Launching BeforeDrain Draining AfterDrain Terminating AfterTermination };
    }

    others! {
        REPLACE_BEFORE_ANNOTATION consolidate obstacle plan
    }
}

mod cluster {
    use vacate_cluster as released;

    structs! {
        Access: Clone Copy Debug { verb resource namespace name };
        Attachment: Clone Debug { node volume };
        Claim: Clone Debug Default DeserializeOwned { volume_name } [is_shareable];
        Cluster: Clone [connect new default_namespace disruption_budgets emit user allows cached_pods patch_node node
            watch_pods list_pods pods_version evict finish_evictions delete_pod daemon_set_exists policy policies
            write_status request_roll surge_verdict surging_deployments detach reattach is_replaced attachments claim];
        Connection: Clone Debug Default { service rate_limit };
        Election [new hold release];
        Event: Clone Debug { subject time warning reason message annotations };
        LayoutCache: Clone Default [follow snapshot fresh];
        LayoutReader: Default [read layout];
        NodeChange { instance before after };
        NodeIndex: Clone [new synced is_current node instances recorded adopt];
        RateLimit: Clone Copy Debug PartialEq { interval burst };
        ServiceAccount: Clone Debug { namespace };
        Subject: Clone Debug { kind namespace name uid };
    }

    enums! {
        ConnectError: Debug Error { InCluster Kubeconfig Address Client };
    }

    others! {
        policy_crd
    }
}

mod aws {
    use vacate_aws as released;

    structs! {
        Aws: Clone [groups is_refreshing has_scaling_policy enter_standby terminate release complete_hook heartbeat
            terminate_hooks group_is_tagged_for group_members instances queue_attributes probe_receive
            probe_target_health probe_launch_templates probe_enter_standby probe_exit_standby send_message queue connect
            target_groups targets_in_use];
        GroupMember: Debug { instance group state };
        Instances: Clone [BATCH describe managed scheduled_events];
        Message: Debug { id receipt body sent };
        Queue: Clone [receive delete hide];
        QueueAttributes: Debug Default { delay retention redrive_policy kms_key waiting };
        ScheduledEvent: Debug { instance id start end finished };
        TargetGroup: Clone Debug PartialEq Eq PartialOrd Ord { name };
    }

    others! {
        BATCH
    }
}

mod webhook {
    use vacate_webhook as released;

    structs! {
        Config: Clone Default { url proxy headers template template_file };
        Notification: Clone Debug Default { event_id kind description instance_id instance_type provider_id group
            node_name node_labels pods start_time end_time account_id region availability_zone instance_life_cycle
            local_hostname local_ip public_hostname public_ip outcome error };
        Patience: Clone Copy Debug { timeout first_wait };
        Template: Debug [parse render];
        Webhook: Clone [send flush];
    }

    enums! {
        Delivery: Clone Copy Debug PartialEq Eq { Sent Failed Dropped };
        Error: Debug Error { Url Proxy Headers Template ReadTemplateFile TemplateFile Tls };
        TemplateError: Debug Error { TooLong Syntax Action };
    }

    others! {
        ask_gate
    }
}

/// What the tables cannot name: generic methods, a tuple struct's constructor, and traits that are not derived.
const _: () = {
    use jiff::Timestamp;
    use vacate_cluster::{Cluster, Election, NodeIndex, ServiceAccount};
    use vacate_core::{
        Answer, InstanceId, Patch, Pod, TimeExt,
        case::{Lane, Priority, Ticket},
        policy::Gate,
    };
    use vacate_webhook::{Config, Patience, Webhook};

    #[expect(dead_code, reason = "it need only compile")]
    async fn compiles(cluster: Cluster, mut election: Election, index: NodeIndex, now: Timestamp, gate: Gate) {
        let nodes: Answer<Vec<_>> = cluster.find_nodes(|_| true).await;
        let _ = Patch::restoring(&nodes.unwrap()[0], now, |_| true);
        cluster.follow_policies(drop).await;
        election.acquire(drop).await;
        index.follow(&cluster, drop).await;
        let _ = (
            Webhook::start(Config::default(), drop),
            Webhook::start_with(Config::default(), Patience::default(), drop),
        );
        let _ = (Ticket(1), Priority::from(Lane::Mark), Timestamp::plus, Timestamp::minus, Timestamp::elapsed_since);
        let (id, account) = (InstanceId::try_from(String::new()).unwrap(), "".parse::<ServiceAccount>().unwrap());
        let _ = format!("{id} {account} {} {gate:?}", Pod::default());
    }
};
