//! A case of each mode on one Node, with unequal settings.

use std::time::Duration;

use proptest::{collection::vec, option, prelude::*, sample::select};
use serde_json::json;
use vacate_core::{
    Action, Cause, Config, Handling, Hook, InstanceEvent, Maintenance, Mode, Notice, Outcome, Reason, Record,
    SpotAction, Stage, Stored, TimeExt, history::DrainReport,
};

use crate::{
    rig::{Rig, START, imds, instance},
    support,
};

const DAY: Duration = Duration::from_hours(24);

#[derive(Clone, Debug, PartialEq)]
enum Step {
    Tell(Mode, Cause),
    Cancel(Mode),
    Restart(Mode),
    /// Without this, the next step comes before anyone has decided.
    Run,
}

fn maintenance() -> Cause {
    Cause::ScheduledChange(Maintenance { ec2_event_id: Some("a".into()), ..Maintenance::default() })
}

fn hook() -> Cause {
    Cause::TerminateHook(Hook { group: "workers".into(), name: "drain".into(), to_warm_pool: false })
}

fn notice(cause: Cause, rig: &Rig) -> Notice {
    let deadline = (cause == maintenance()).then(|| START.plus(DAY));
    Notice::new(instance(), InstanceEvent { id: cause.kind().into(), cause, sent: rig.now, deadline })
}

fn configs(mode: Mode) -> impl Strategy<Value = Config> {
    let (effect, lead) = (select(vec!["NoSchedule", "NoExecute"]), select(vec![DAY / 2, DAY * 2]));
    (option::of(effect), option::of(lead), any::<[bool; 5]>()).prop_map(move |(effect, lead, switches)| {
        let [exclude_from_load_balancers, cordon_only, drains, delays, out_of_service] = switches;
        Config {
            mode,
            taint_effect: effect.map(str::to_owned),
            maintenance_lead_time: lead,
            exclude_from_load_balancers,
            cordon_only,
            handling: Handling {
                rebalance: if drains { Action::Drain } else { Action::Cordon },
                ..Handling::default()
            },
            completion_delay: Duration::from_secs(if delays { 3 } else { 0 }),
            out_of_service_taint: out_of_service && mode == Mode::Queue,
            ..imds()
        }
    })
}

fn steps() -> impl Strategy<Value = Vec<Step>> {
    let modes = || select(vec![Mode::Queue, Mode::Imds]);
    let spot = Cause::SpotInterruption { action: SpotAction::Terminate };
    let causes = select(vec![spot, Cause::Rebalance, Cause::ScaleIn, maintenance(), maintenance(), maintenance()]);
    let step = prop_oneof![
        4 => (modes(), causes).prop_map(|(mode, cause)| Step::Tell(mode, cause)),
        1 => Just(Step::Tell(Mode::Queue, hook())),
        2 => modes().prop_map(Step::Cancel),
        1 => modes().prop_map(Step::Restart),
        4 => Just(Step::Run),
    ];
    vec(step, 1..10)
}

fn played(configs: &[Config], steps: &[Step]) -> Rig {
    let mut rig = Rig::new(configs.to_vec());
    for step in steps {
        match step.clone() {
            Step::Tell(mode, cause) => rig.tell(mode, &notice(cause, &rig)),
            Step::Cancel(mode) => rig.tell(mode, &Notice { withdrawn: true, ..notice(maintenance(), &rig) }),
            Step::Restart(mode) => {
                rig.run();
                rig.restart(mode);
            }
            Step::Run => _ = rig.run(),
        }
    }
    rig.run();
    rig
}

fn current(rig: &Rig, mode: Mode) -> Vec<(&'static str, Stage)> {
    let reasons = rig.node.stored.record().into_iter().flat_map(|record| &record.reasons);
    let current = reasons.filter(|it| it.mode == mode && it.stage != Stage::Ended);
    let mut current: Vec<_> = current.map(|it| (it.event.cause.kind(), it.stage)).collect();
    current.sort_by_key(|(kind, _)| *kind);
    current
}

proptest! {
    #![proptest_config(support::seeded(400))]

    #[test]
    fn each_mode_does_what_it_would_alone_and_the_marks_come_to_rest(
        configs in (configs(Mode::Queue), configs(Mode::Imds)).prop_map(<[Config; 2]>::from),
        steps in steps(),
    ) {
        // A cancellation that comes first outlasts a restart only on a Node with a record, which the other may give it.
        let forgets = |mode| steps.contains(&Step::Cancel(mode)) && steps.contains(&Step::Restart(mode));
        prop_assume!(!forgets(Mode::Queue) && !forgets(Mode::Imds));
        let mut both = played(&configs, &steps);
        prop_assert_eq!(both.run(), 0);
        let alone = configs.each_ref().map(|config| played(std::slice::from_ref(config), &steps));
        for (mode, alone) in [Mode::Queue, Mode::Imds].into_iter().zip(&alone) {
            prop_assert_eq!(current(&both, mode), current(alone, mode));
            let drains = |rig: &Rig| rig.outcomes.contains(&(mode, Outcome::Drained));
            prop_assert_eq!(drains(&both), drains(alone));
        }
        prop_assert_eq!(both.hooks_completed, alone[0].hooks_completed);
        prop_assert_eq!(both.node.unschedulable, alone.iter().any(|it| it.node.unschedulable));
        if !both.node.unschedulable {
            prop_assert_eq!((&both.node.taints, &both.node.load_balancer_label), (&Vec::new(), &None));
        }
    }
}

#[test]
fn a_drain_whose_progress_is_not_in_the_record_is_not_presumed_over() {
    let mut rig = Rig::new([Config { mode: Mode::Queue, completion_delay: DAY, ..imds() }, imds()]);
    rig.tell(Mode::Queue, &notice(hook(), &rig));
    rig.run();
    rig.tell(Mode::Imds, &notice(Cause::ScaleIn, &rig));
    rig.run();
    let report: DrainReport = serde_json::from_value(json!({"instance": instance(), "started": rig.now})).unwrap();
    assert!(report.presumed_end(Some(&rig.node), rig.now).is_some());

    let mut record = json!(rig.node.stored.record());
    record["reasons"][1]["stage"] = json!("open");
    rig.edit_node(|node| node.stored = Stored::read(Some(record.to_string()), &node.provider_id));
    assert_eq!(report.presumed_end(Some(&rig.node), rig.now), None);
}

#[test]
fn imds_mode_leaves_all_that_the_released_record_has() {
    let text = include_str!("../records/version-1.json").replace("i-0abc0000000000001", instance().as_str());
    let mut rig = Rig::new([imds()]);
    rig.edit_node(|node| (node.stored, node.unschedulable) = (Stored::read(Some(text), &node.provider_id), true));
    rig.run();
    let before = rig.node.stored.record().cloned().unwrap();

    rig.tell(Mode::Imds, &notice(maintenance(), &rig));
    rig.run();
    rig.tell(Mode::Imds, &Notice { withdrawn: true, ..notice(maintenance(), &rig) });
    rig.run_after(DAY * 30);

    let mut after: Record = rig.node.stored.record().cloned().unwrap();
    assert!(matches!(after.reasons.pop(), Some(Reason { mode: Mode::Imds, stage: Stage::Ended, .. })));
    assert_eq!(json!(after), json!(before));
    assert!(rig.node.unschedulable);
    assert_eq!(rig.outcomes, [(Mode::Imds, Outcome::Drained)]);
}
