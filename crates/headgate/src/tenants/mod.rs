//! Which limits a tenant has: its own overrides, else its plan's, else the defaults.

mod catalog;
mod context;
#[cfg(feature = "directory")]
mod directory;
mod provider;
mod tenant;
mod terms;

pub(crate) use catalog::Index;
pub use catalog::{Catalog, Plan};
pub(crate) use context::Context;
#[cfg(feature = "directory")]
pub use directory::Directory;
#[cfg(feature = "directory")]
pub(crate) use directory::OpenDirectory;
pub use provider::Provider;
pub(crate) use provider::ProviderSource;
pub use tenant::{Tenant, Zone};
pub use terms::{Source, Terms};
