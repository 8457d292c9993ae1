//! The PostgreSQL store, on real servers.

use std::sync::{Arc, Mutex, Weak};

use headgate_testbed::{Database, PgBouncer, Postgres};

/// The servers that tests share. They stop when no test is using them.
fn servers() -> Arc<PgBouncer> {
    static RUNNING: Mutex<Weak<PgBouncer>> = Mutex::new(Weak::new());
    let mut running = RUNNING.lock().unwrap();
    let servers = running.upgrade().unwrap_or_else(|| Arc::new(PgBouncer::start(Postgres::start())));
    *running = Arc::downgrade(&servers);
    servers
}

mod direct {
    use super::*;

    conformance_suite!(servers().postgres().new_store());
    outage_suite!(Postgres::start());
}

mod through_pgbouncer {
    use super::*;

    conformance_suite!(servers().new_store());
    outage_suite!(PgBouncer::start(Postgres::start()));
}
