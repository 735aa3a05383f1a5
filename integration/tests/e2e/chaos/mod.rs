//! A short run of random kills and faults. `make chaos` runs more seeds.

use vacate_sandbox::{Result, chaos};

#[tokio::test]
async fn the_invariants_hold_through_kills_and_faults() -> Result<()> {
    chaos::run(0).await.map(drop)
}
