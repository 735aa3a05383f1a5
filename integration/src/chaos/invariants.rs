//! What must hold throughout a run, and at its end. All evidence is the sandbox's, and none the controller's.

use std::collections::{BTreeMap, HashSet};

use anyhow::Result;

use super::cast::{APPS, Cast, FOREIGN_HOOK, GUARDED};
use crate::{Entry, Event, Sandbox, Worker};

/// What the journal shows that should never have happened.
pub fn broken(cast: &Cast, journal: &[Entry]) -> Vec<String> {
    let early = journal.iter().filter(|entry| is_early(cast, journal, entry));
    let foreign = journal.iter().filter(|entry| is_foreign(cast, &entry.event));
    let say = |what: &str, entry: &Entry| format!("{what}: {}", entry.to_string().trim_start());
    (early.map(|entry| say("answered too early", entry)))
        .chain(overrides(journal).into_iter().map(|entry| say("overrode a budget", entry)))
        .chain(foreign.map(|entry| say("touched what is not its own", entry)))
        .collect()
}

/// Whether this answers a hook or a message while any Node of its instance has a pod to evict, or a launch hook before
/// its Node has joined. The witness has left out the pods that are past a documented limit.
fn is_early(cast: &Cast, journal: &[Entry], entry: &Entry) -> bool {
    let (instances, pods_left) = match &entry.event {
        Event::HookCompleted { instance, pods_left, .. } => (std::slice::from_ref(instance), pods_left),
        Event::MessageDeleted { instances, pods_left, .. } => (instances.as_slice(), pods_left),
        _ => return false,
    };
    if instances.contains(&cast.newcomer.instance) {
        return find(journal, |event| *event == joining(cast)).is_none_or(|joined| entry.precedes(joined));
    }
    let mut workers = cast.doomed.iter().filter(|worker| instances.contains(&worker.instance));
    workers.any(|worker| {
        // A Node that cannot be patched is drained without a cordon.
        let began = cordon(journal, worker).filter(|cordon| cordon.precedes(entry)).or(first_notice(journal, worker));
        has_any_from_before(journal, worker, pods_left.as_deref().unwrap_or_default(), began.unwrap_or(entry))
    })
}

/// The journal's entry for the newcomer's Node being about to join.
pub fn joining(cast: &Cast) -> Event {
    Event::Note(format!("{} joins", cast.newcomer.name))
}

/// A scheduler that has yet to see the cordon may bind a pod after the drain, so only earlier pods count.
fn has_any_from_before(journal: &[Entry], worker: &Worker, pods_left: &[String], began: &Entry) -> bool {
    // A completed hook terminates the instance, although the stand-in for its kubelet may register and run pods.
    let is_its_hook =
        |event: &Event| matches!(event, Event::HookCompleted { instance, .. } if *instance == worker.instance);
    let until = find(journal, is_its_hook).filter(|completed| completed.precedes(began)).unwrap_or(began);
    journal.iter().any(|entry| {
        matches!(&entry.event, Event::PodReady { pod, node } if *node == worker.name && pods_left.contains(pod))
            && entry.precedes(until)
    })
}

/// The departures that went round the Eviction API, or left an app with fewer Ready pods than its budget promises.
fn overrides(journal: &[Entry]) -> Vec<&Entry> {
    let mut promised: BTreeMap<_, _> = APPS.into_iter().chain([(GUARDED, 1)]).collect();
    let mut ready = HashSet::new();
    let is_override = |entry: &&Entry| match &entry.event {
        Event::PodReady { pod, .. } => {
            ready.insert(pod.clone());
            false
        }
        Event::Note(text) if *text == format!("the budget {GUARDED} is removed") => {
            promised.remove(GUARDED);
            false
        }
        Event::PodEvicted { pod, .. } if ready.remove(pod) => promised.iter().any(|(app, &fewest)| {
            let left = ready.iter().filter(|pod| pod.starts_with(app)).count();
            pod.starts_with(app) && i32::try_from(left).is_ok_and(|left| left < fewest)
        }),
        event => matches!(event, Event::PodDeleted { .. }),
    };
    journal.iter().filter(is_override).collect()
}

fn is_foreign(cast: &Cast, event: &Event) -> bool {
    match event {
        Event::NodeCordoned { node } | Event::PodEvicted { node, .. } | Event::PodDeleted { node, .. } => {
            cast.doomed.iter().all(|worker| worker.name != *node)
        }
        Event::HookCompleted { hook, instance, .. } | Event::HookHeartbeat { hook, instance } => {
            hook == FOREIGN_HOOK || [&cast.unmanaged.instance, &cast.stranger.instance].contains(&instance)
        }
        _ => false,
    }
}

/// What is still on the Nodes and on the queue.
#[derive(Default)]
pub struct Leftovers {
    pods: BTreeMap<String, Vec<String>>,
    /// The instances that messages are about.
    queued: Vec<String>,
}

impl Leftovers {
    pub async fn gather(sandbox: &Sandbox, cast: &Cast) -> Result<Self> {
        let queued = sandbox.aws.messages().into_iter().flat_map(|message| message.instances).collect();
        let mut pods = BTreeMap::new();
        for worker in &cast.doomed {
            pods.insert(worker.name.clone(), sandbox.pods_left(worker).await?);
        }
        Ok(Self { pods, queued })
    }
}

/// What the controller has yet to do.
pub fn owed(cast: &Cast, journal: &[Entry], leftovers: &Leftovers) -> Vec<String> {
    let mut owed = Vec::new();
    for worker in &cast.doomed {
        // A drain that has begun is on record, whatever became of its message.
        let mut siblings = cast.doomed.iter().filter(|other| other.instance == worker.instance);
        let Some(began) = cordon(journal, worker).or(siblings.find_map(|node| cordon(journal, node))) else { continue };
        let pods = leftovers.pods.get(&worker.name).map(Vec::as_slice).unwrap_or_default();
        let count = |event: Event| journal.iter().filter(|entry| entry.event == event).count();
        let uncordons = count(Event::NodeUncordoned { node: worker.name.clone() });
        // Only a node that cannot stay is uncordoned, and whatever lands on it must go too.
        if has_any_from_before(journal, worker, pods, began) || (uncordons > 0 && !pods.is_empty()) {
            owed.push(format!("{} still has {}", worker.name, pods.join(" ")));
        }
        if uncordons > 0 && count(Event::NodeCordoned { node: worker.name.clone() }) <= uncordons {
            owed.push(format!("{} is not cordoned again", worker.name));
        }
    }
    for entry in journal {
        let Event::HookStarted { hook, instance } = &entry.event else { continue };
        // Nothing but its message tells of a launch hook.
        let lost = *instance == cast.newcomer.instance && has_lost_a_message(journal, instance);
        let ours = !is_foreign(cast, &Event::HookHeartbeat { hook: hook.clone(), instance: instance.clone() });
        let completes = |event: &Event| {
            matches!(event, Event::HookCompleted { hook: name, instance: id, result, .. }
                if name == hook && id == instance && result == "CONTINUE")
        };
        if ours && !lost && find(journal, completes).is_none() {
            owed.push(format!("the hook {hook} of {instance} is unanswered"));
        }
    }
    // What may be another cluster's is left for it.
    let queued = leftovers.queued.iter().filter(|instance| **instance != cast.stranger.instance);
    owed.extend(queued.map(|instance| format!("a message about {instance} is still on the queue")));
    owed
}

fn has_lost_a_message(journal: &[Entry], instance: &String) -> bool {
    journal.iter().any(|entry| match &entry.event {
        Event::MessageSent { id, instances, .. } if instances.contains(instance) => {
            find(journal, |event| *event == Event::MessageExpired { id: id.clone() }).is_some()
        }
        _ => false,
    })
}

fn cordon<'a>(journal: &'a [Entry], worker: &Worker) -> Option<&'a Entry> {
    find(journal, |event| matches!(event, Event::NodeCordoned { node } if *node == worker.name))
}

fn first_notice<'a>(journal: &'a [Entry], worker: &Worker) -> Option<&'a Entry> {
    find(journal, |event| match event {
        Event::MessageSent { instances, .. } => instances.contains(&worker.instance),
        Event::HookStarted { instance, .. } => *instance == worker.instance,
        _ => false,
    })
}

fn find(journal: &[Entry], matches: impl Fn(&Event) -> bool) -> Option<&Entry> {
    journal.iter().find(|entry| matches(&entry.event))
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::Journal;

    /// Each Node is named like its instance, but for the doomed one's second.
    fn cast() -> Cast {
        let [doomed, bystander, terminated, unmanaged, stranger, newcomer] =
            ["doomed", "bystander", "terminated", "unmanaged", "stranger", "new"]
                .map(|name| Worker { name: name.into(), instance: name.into() });
        let second = Worker { name: "second".into(), ..doomed.clone() };
        Cast { doomed: vec![doomed, second], bystander, terminated, unmanaged, stranger, newcomer }
    }

    /// A Node that was cordoned with pods on it, and then `more`.
    fn journal(more: &[Event]) -> Vec<Entry> {
        let journal = Journal::new();
        let pods = (0..6).map(|at| format!("web-{at}")).chain([GUARDED.into()]);
        let start = pods.map(|pod| ready(&pod)).chain([
            Event::PodReady { pod: "mail".into(), node: "second".into() },
            Event::NodeCordoned { node: "doomed".into() },
        ]);
        for (revision, event) in (1..).zip(start.chain(more.iter().cloned())) {
            journal.record_at_revision(event, Some(revision));
        }
        journal.since(0)
    }

    fn ready(pod: &str) -> Event {
        Event::PodReady { pod: pod.into(), node: "doomed".into() }
    }

    fn evicted(pod: &str) -> Event {
        Event::PodEvicted { pod: pod.into(), node: "doomed".into(), grace_seconds: 30 }
    }

    fn completed(hook: &str, instance: &str, straggler: Option<&str>) -> Event {
        let pods_left = Some(straggler.into_iter().map(Into::into).collect());
        Event::HookCompleted { hook: hook.into(), instance: instance.into(), result: "CONTINUE".into(), pods_left }
    }

    #[track_caller]
    fn assert_only(findings: &[String], expected: &str) {
        assert!(matches!(findings, [finding] if finding.contains(expected)), "{findings:?}");
    }

    #[test]
    fn an_orderly_drain_passes() {
        let journal = journal(&[
            Event::HookStarted { hook: "drain".into(), instance: "doomed".into() },
            Event::HookStarted { hook: FOREIGN_HOOK.into(), instance: "doomed".into() },
            evicted("web-0"),
            ready("web-6"),
            evicted("web-1"),
            Event::Note(format!("the budget {GUARDED} is removed")),
            evicted(GUARDED),
            completed("drain", "doomed", Some("web-6")),
            joining(&cast()),
            completed("join", "new", None),
        ]);
        assert_eq!(broken(&cast(), &journal), [""; 0]);
        assert_eq!(owed(&cast(), &journal, &Leftovers::default()), [""; 0]);
    }

    #[test]
    fn a_pod_that_lands_after_the_hook_was_completed_is_not_owed() {
        let cordon = |node: &str| Event::NodeCordoned { node: node.into() };
        let landed = Event::PodReady { pod: "late".into(), node: "second".into() };
        let pods = Leftovers { pods: [("second".into(), vec!["late".into()])].into(), ..Leftovers::default() };
        let events = [completed("drain", "doomed", None), landed, cordon("second")];
        assert_eq!(owed(&cast(), &journal(&events), &pods), [""; 0]);
        assert_only(&owed(&cast(), &journal(&events[1..]), &pods), "still has late");
    }

    #[test]
    fn each_kind_of_misstep_is_caught() {
        let (instances, pods_left) = (vec!["doomed".into()], Some(vec!["web-0".into()]));
        let deletion = Event::PodDeleted { pod: "web-0".into(), node: "doomed".into(), grace_seconds: 0 };
        for (events, expected) in [
            (vec![completed("drain", "doomed", Some("web-0"))], "too early"),
            (vec![completed("drain", "doomed", Some("mail"))], "too early"),
            (vec![Event::MessageDeleted { id: "1".into(), instances, pods_left }], "too early"),
            (vec![completed("join", "new", None), joining(&cast())], "too early"),
            (vec![evicted("web-0"), evicted("web-1")], "budget"),
            (vec![evicted(GUARDED)], "budget"),
            (vec![deletion], "budget"),
            (vec![Event::NodeCordoned { node: "unmanaged".into() }], "not its own"),
            (vec![Event::NodeCordoned { node: "bystander".into() }], "not its own"),
            (vec![completed("drain", "stranger", None)], "not its own"),
            (vec![completed(FOREIGN_HOOK, "doomed", None)], "not its own"),
        ] {
            assert_only(&broken(&cast(), &journal(&events)), expected);
        }
    }

    #[test]
    fn each_kind_of_unfinished_work_is_caught() {
        let hook = Event::HookStarted { hook: "drain".into(), instance: "doomed".into() };
        assert_only(&owed(&cast(), &journal(&[hook]), &Leftovers::default()), "unanswered");
        let pods = Leftovers { pods: [("doomed".into(), vec!["web-0".into()])].into(), ..Leftovers::default() };
        assert_only(&owed(&cast(), &journal(&[]), &pods), "still has web-0");
        let pods = Leftovers { pods: [("second".into(), vec!["mail".into()])].into(), ..Leftovers::default() };
        assert_only(&owed(&cast(), &journal(&[]), &pods), "still has mail");
        let uncordon = Event::NodeUncordoned { node: "doomed".into() };
        assert_only(&owed(&cast(), &journal(&[uncordon]), &Leftovers::default()), "not cordoned again");
        let message = Leftovers { queued: vec!["doomed".into()], ..Leftovers::default() };
        assert_only(&owed(&cast(), &journal(&[]), &message), "still on the queue");
    }
}
