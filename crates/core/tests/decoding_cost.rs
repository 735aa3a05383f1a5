//! No body that SQS can deliver costs the decoder more than linear memory.
//!
//! Every byte ever allocated is counted, freed or not, so the bound also holds for the time spent parsing, copying and
//! formatting. Work that allocates nothing, such as searching a list again for each of its items, is not seen.
//!
//! The allocator counts for the whole process, which is why this test has one to itself.

use std::alloc::System;

use fastrand::Rng;
use jiff::Timestamp;
use serde_json::{Value, json};
use stats_alloc::{INSTRUMENTED_SYSTEM, Region, StatsAlloc};
use vacate_core::decode;

#[global_allocator]
static ALLOCATOR: &StatsAlloc<System> = &INSTRUMENTED_SYSTEM;

const LARGEST_BODY: usize = 1 << 20;
/// The dearest JSON is objects in objects: five bytes, `{"":}`, take a whole node of a B-tree.
const BYTES_PER_BYTE: usize = 140;

/// Makes a JSON value of about this many bytes.
type Filler = Box<dyn Fn(usize) -> String>;

fn list(open: char, close: char, item: impl Fn(usize) -> String + 'static) -> Filler {
    Box::new(move |size| {
        let items: Vec<_> = (0..size / (item(0).len() + 1)).map(&item).collect();
        format!("{open}{}{close}", items.join(","))
    })
}

fn random_nest(rng: &mut Rng) -> String {
    (0..rng.usize(..120)).fold("0".to_owned(), |inner, _| match rng.u8(..3) {
        0 => format!("[{inner}]"),
        1 => format!(r#"{{"Message":{inner}}}"#),
        _ => format!(r#"{{"":{inner},"a":[]}}"#),
    })
}

fn fillers() -> Vec<(&'static str, Filler)> {
    let nest = format!("{}0{}", r#"{"":"#.repeat(100), "}".repeat(100));
    let wrapped = |size: usize| {
        let layers = std::iter::successors(Some("{}".to_owned()), |body| Some(json!({"Message": body}).to_string()));
        json!(layers.take_while(|body| body.len() < size / 2).last()).to_string()
    };
    let mut fillers: Vec<(_, Filler)> = vec![
        ("deep lists", Box::new(|size| "[".repeat(size / 2) + &"]".repeat(size / 2))),
        ("deep objects", Box::new(|size| r#"{"":"#.repeat(size / 4))),
        ("a long number", Box::new(|size| format!("0.{}", "7".repeat(size)))),
        ("escapes", Box::new(|size| format!("\"{}\"", r"\u00e9".repeat(size / 6)))),
        ("SNS in SNS", Box::new(wrapped)),
        ("many keys", list('{', '}', |at| format!(r#""{at:06}":0"#))),
        ("many nests", list('[', ']', move |_| nest.clone())),
        ("many instances", list('[', ']', |at| format!(r#"{{"entityValue":"i-{at:08x}"}}"#))),
    ];
    for seed in 0..3 {
        let nest = random_nest(&mut Rng::with_seed(seed));
        fillers.push(("random nests", list('[', ']', move |_| nest.clone())));
    }
    fillers
}

/// The bytes allocated for each byte of a Health event that has a filler at `pointer`.
fn cost(pointer: &str, filler: &Filler, size: usize) -> usize {
    let mut event: Value = serde_json::from_str(include_str!("messages/health-multiple.json")).unwrap();
    // Each notice gets a copy of the ARN, so make it as long as is accepted.
    event["detail"]["eventArn"] = "a".repeat(1024).into();
    *event.pointer_mut(pointer).unwrap() = "FILLER".into();
    let frame = event.to_string();
    let body = frame.replace("\"FILLER\"", &filler(size - frame.len()));
    assert!(body.len() <= size);

    let region = Region::new(ALLOCATOR);
    drop(decode(&body, Timestamp::UNIX_EPOCH));
    region.change().bytes_allocated.div_ceil(body.len())
}

#[test]
fn allocation_grows_no_faster_than_the_body() {
    for (name, filler) in fillers() {
        for pointer in ["/detail/affectedEntities", "/detail/startTime"] {
            let (small, large) = (cost(pointer, &filler, LARGEST_BODY / 16), cost(pointer, &filler, LARGEST_BODY));
            assert!(large <= BYTES_PER_BYTE, "{name} at {pointer}: {large} bytes for each byte");
            // Buffers double, so one may have just done so.
            assert!(large <= 2 * small, "{name} at {pointer}: from {small} to {large} bytes for each byte");
        }
    }
}
