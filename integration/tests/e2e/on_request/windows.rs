//! `spec.windows`.

use std::time::Duration;

use jiff::Timestamp;
use serde_json::{Value, json};
use vacate_sandbox::Result;

use super::as_admin;
use crate::{commands::assert_says, policies::support::*};

/// A daily window of an hour that opens at this time, to the minute.
pub fn opening_at(time: Timestamp) -> Value {
    json!([{"schedule": time.strftime("%-M %-H * * *").to_string(), "duration": "1h"}])
}

#[tokio::test]
async fn a_roll_says_when_its_window_opens_and_starts_inside_it() -> Result<()> {
    let (sandbox, old) = start(1).await?;
    let later = Timestamp::now() + Duration::from_hours(6);
    apply(&sandbox, json!({"windows": opening_at(later), "replacement": {}})).await?;
    let _vacate = sandbox.policy_controller().start().await?;

    let roll = as_admin(&sandbox, &["roll", POLICY]).spawn()?;

    let opens = later.strftime("%Y-%m-%dT%H:%M:00Z");
    let wait = format!("0 of 1 replaced; the next window for Requested opens at {opens}");
    sandbox.eventually("the wait is explained", async || Ok(roll.stdout().contains(&wait))).await?;
    assert_says(&roll.stdout(), &format!("once its next window opens at {opens}"));
    assert_says(&roll.stderr(), "Cluster: ");
    expect_standstill(&sandbox).await?;
    expect_all_untouched(&sandbox, &old).await?;

    sandbox.patch_policy(POLICY, json!({"windows": opening_at(Timestamp::now())})).await?;
    assert!(roll.wait_exit().await?.success());
    assert_eq!(retired(&sandbox), [old[0].instance.as_str()]);
    Ok(())
}
