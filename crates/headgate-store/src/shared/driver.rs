//! The Tokio runtime that connections, look-ups and their timers run on.

use tokio::runtime::{Builder, Handle, Runtime, RuntimeFlavor};

use crate::StoreError;

/// The application's runtime if that has worker threads, which saves each check a trip to another thread and back.
/// Otherwise one of our own, so that a synchronous check can always wait for it.
#[derive(Debug)]
pub struct Driver {
    handle: Handle,
    own: Option<Runtime>,
}

fn multi_threaded_runtime() -> Option<Handle> {
    Handle::try_current().ok().filter(|handle| handle.runtime_flavor() == RuntimeFlavor::MultiThread)
}

impl Driver {
    /// Where to spawn tasks.
    pub fn handle(&self) -> &Handle {
        &self.handle
    }

    /// Adopts the current runtime, or starts one.
    pub fn new() -> Result<Self, StoreError> {
        if let Some(handle) = multi_threaded_runtime() {
            return Ok(Self { handle, own: None });
        }
        let runtime = Builder::new_multi_thread().worker_threads(1).thread_name("headgate-store").enable_all().build();
        let runtime = runtime.map_err(StoreError::system("start a thread"))?;
        Ok(Self { handle: runtime.handle().clone(), own: Some(runtime) })
    }
}

impl Drop for Driver {
    fn drop(&mut self) {
        // A plain drop blocks, and panics inside another runtime.
        self.own.take().into_iter().for_each(Runtime::shutdown_background);
    }
}

/// Blocks this thread on a call to a store, from inside a runtime or outside one.
pub fn block_on<T>(call: impl Future<Output = T>) -> T {
    // Tokio would otherwise make the call yield to a scheduler that is waiting for it.
    let wait = || pollster::block_on(tokio::task::coop::unconstrained(call));
    if multi_threaded_runtime().is_some() { tokio::task::block_in_place(wait) } else { wait() }
}
