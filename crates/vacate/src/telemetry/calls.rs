//! Counts every call to AWS and Kubernetes, and logs when one starts or stops failing.

use std::{
    collections::HashMap,
    sync::Arc,
    time::{Duration, Instant},
};

use parking_lot::Mutex;
use tracing::{debug, info, warn};
use vacate_core::{CallObserver, Failure, FailureKind};

use super::metrics::Metrics;

/// An action that keeps failing, or fails off and on, is logged this often. One that is denied is logged once.
const REMINDER: Duration = Duration::from_secs(60);

struct Trouble {
    logged: Instant,
    denied: bool,
    recovered: bool,
}

pub fn observer(metrics: Arc<Metrics>) -> CallObserver {
    let troubles = Mutex::new(HashMap::<&'static str, Trouble>::new());
    Arc::new(move |action, failure: Option<&Failure>| {
        metrics.call(action, failure.map(|failure| failure.kind));
        let mut troubles = troubles.lock();
        let known = troubles.get_mut(action);
        let Some(failure) = failure else {
            if known.is_some_and(|trouble| !std::mem::replace(&mut trouble.recovered, true)) {
                info!(action, "Calls work again");
            }
            return;
        };
        let denied = failure.kind == FailureKind::Denied;
        let told = |trouble: &mut Trouble| {
            trouble.denied == denied && (trouble.logged.elapsed() < REMINDER || (denied && !trouble.recovered))
        };
        if known.is_some_and(told) {
            return debug!(action, error = %failure, "A call failed");
        }
        troubles.insert(action, Trouble { logged: Instant::now(), denied, recovered: false });
        if denied {
            warn!(error = %failure, "{action} is denied, so what needs it will not work until it is allowed");
        } else {
            warn!(action, error = %failure, "A call failed, and will be retried");
        }
    })
}
