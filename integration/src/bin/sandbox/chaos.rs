//! Many seeds of chaos, a few at a time.

use std::num::NonZeroUsize;

use anyhow::{Result, ensure};
use clap::Args;
use futures::{StreamExt, stream};

#[derive(Args)]
pub struct Options {
    /// How many seeds to run
    #[arg(long, default_value = "20", value_parser = clap::value_parser!(u64).range(1..))]
    seeds: u64,
    /// The first seed
    #[arg(long, default_value = "1")]
    first_seed: u64,
    /// How many seeds run at once, each on a control plane of its own
    #[arg(long, default_value = "3")]
    jobs: NonZeroUsize,
}

pub async fn run(Options { seeds, first_seed, jobs }: Options) -> Result<()> {
    let runs = (0..seeds).map(|offset| async move {
        let seed = first_seed.wrapping_add(offset);
        (seed, vacate_sandbox::chaos::run(seed).await)
    });
    let mut outcomes = stream::iter(runs).buffer_unordered(jobs.get());
    let mut failed = Vec::new();
    while let Some((seed, outcome)) = outcomes.next().await {
        match outcome {
            Ok(summary) => println!("seed {seed} passed: {summary}"),
            Err(error) => {
                println!("{error:#}");
                failed.push(seed);
            }
        }
    }
    ensure!(failed.is_empty(), "these seeds failed: {failed:?}. To run one again: make chaos FIRST_SEED=N SEEDS=1");
    println!("No invariant was broken.");
    Ok(())
}
