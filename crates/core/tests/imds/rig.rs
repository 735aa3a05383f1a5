//! An empty Node, and the cases that write to it.

use std::{sync::Arc, time::Duration};

use jiff::Timestamp;
use serde_json::{Value, json};
use vacate_core::{
    Config, InstanceId, InstanceInfo, LOAD_BALANCER_LABEL_VALUE, Mode, Node, Notice, Outcome, Patch, Readiness, Stored,
    TimeExt,
    case::{Case, DrainInput, Effect, HookAnswer, HookRequest, Input, Report},
    sources::MetadataItem,
};

pub const START: Timestamp = Timestamp::constant(1_894_701_600, 0);
const INSTANCE: &str = "i-0abc1234";

pub fn instance() -> InstanceId {
    InstanceId::parse(INSTANCE).unwrap()
}

pub fn imds() -> Config {
    Config { mode: Mode::Imds, ignore_managed_tag: true, ..Config::default() }
}

/// An entry of the list of maintenance.
pub fn entry(id: &str, state: &str, start: Timestamp) -> Value {
    let start = start.strftime("%-d %b %Y %H:%M:%S GMT").to_string();
    json!({"EventId": id, "Code": "system-reboot", "Description": "scheduled reboot", "State": state, "NotBefore": start})
}

pub struct Rig {
    pub node: Arc<Node>,
    pub now: Timestamp,
    pub outcomes: Vec<(Mode, Outcome)>,
    pub hooks_completed: usize,
    cases: Vec<(Arc<Config>, Case)>,
}

impl Rig {
    pub fn new(configs: impl IntoIterator<Item = Config>) -> Self {
        let node =
            Node { provider_id: INSTANCE.into(), boot_id: "0".into(), readiness: Readiness::Ready, ..Node::default() };
        let cases = configs.into_iter().map(Arc::new).map(|it| (Arc::clone(&it), Case::new(instance(), it))).collect();
        let mut rig = Self { node: Arc::new(node), now: START, outcomes: Vec::new(), hooks_completed: 0, cases };
        rig.edit_node(|_| {});
        rig
    }

    pub fn edit_node(&mut self, edit: impl FnOnce(&mut Node)) {
        let node = Arc::make_mut(&mut self.node);
        edit(node);
        node.version += 1;
        for (_, case) in &mut self.cases {
            case.observe(Input::Node(Arc::clone(&self.node)), self.now);
        }
    }

    pub fn apply(&mut self, patch: &Patch) {
        self.edit_node(|node| {
            node.unschedulable = patch.unschedulable.unwrap_or(node.unschedulable);
            node.taints = patch.taints.clone().unwrap_or(node.taints.clone());
            if let Some(present) = patch.load_balancer_label {
                node.load_balancer_label = present.then(|| LOAD_BALANCER_LABEL_VALUE.into());
            }
            node.stored = Stored::read(patch.record.as_ref().map(|record| json!(record).to_string()), INSTANCE);
        });
    }

    pub fn restart(&mut self, mode: Mode) {
        for (config, case) in self.cases.iter_mut().filter(|(config, _)| config.mode == mode) {
            *case = Case::new(instance(), Arc::clone(config));
            case.observe(Input::Node(Arc::clone(&self.node)), self.now);
        }
    }

    pub fn tell(&mut self, mode: Mode, notice: &Notice) {
        for (_, case) in self.cases.iter_mut().filter(|(config, _)| config.mode == mode) {
            case.observe(Input::Notice(notice.clone(), None), self.now);
        }
    }

    pub fn poll(&mut self, item: MetadataItem, body: &str) {
        for notice in item.notices(body, &instance(), &self.node, self.now).into_iter().flatten() {
            self.tell(Mode::Imds, &notice);
        }
    }

    /// Lets the cases work for ten seconds after this time has passed. Returns how many patches they send.
    pub fn run_after(&mut self, pause: Duration) -> usize {
        self.now = self.now.plus(pause);
        let mut patches = 0;
        for _ in 0..100 {
            self.now = self.now.plus(Duration::from_millis(100));
            // All decide before any writes, so that their patches collide.
            let decisions: Vec<_> = self.cases.iter_mut().map(|(_, case)| case.decide(self.now).effects).collect();
            for (at, effect) in
                decisions.into_iter().enumerate().flat_map(|(at, all)| all.into_iter().map(move |it| (at, it)))
            {
                patches += usize::from(matches!(effect, Effect::Patch(..)));
                if let Some(input) = self.answer(self.cases[at].0.mode, effect) {
                    self.cases[at].1.observe(input, self.now);
                }
            }
        }
        patches
    }

    pub fn run(&mut self) -> usize {
        self.run_after(Duration::ZERO)
    }

    fn answer(&mut self, mode: Mode, effect: Effect) -> Option<Input> {
        Some(match effect {
            Effect::Patch(patch, _) => {
                if patch.base.version == self.node.version {
                    self.apply(&patch);
                }
                Input::Patched(Ok(Some(Arc::clone(&self.node))))
            }
            Effect::Describe => Input::Described(Ok(Some(Arc::new(InstanceInfo::default())))),
            Effect::AwaitWorker => Input::Worker,
            Effect::StartDrain(..) => Input::Drain(DrainInput::Listed(Ok((Vec::new(), 1)))),
            Effect::Hook(hook, HookRequest::Describe) => Input::Hook(hook, HookAnswer::Described(Ok(None))),
            Effect::Hook(hook, HookRequest::Complete(_)) => {
                assert_eq!(mode, Mode::Queue, "IMDS mode has taken up a hook");
                self.hooks_completed += 1;
                Input::Hook(hook, HookAnswer::Completed(Ok(true)))
            }
            Effect::Report(Report::Outcome(outcome, _)) => {
                self.outcomes.push((mode, outcome));
                return None;
            }
            _ => return None,
        })
    }
}
