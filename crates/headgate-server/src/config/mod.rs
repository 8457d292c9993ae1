//! The configuration: a file, the environment over it, and built-in defaults under both.
//!
//! `file` and `environment` build one tree of text, in which every value knows where it was written. Each section has
//! a module that reads its part of that tree, and whatever no section asks for is an error.

mod catalog;
mod environment;
mod fault;
mod file;
mod limits;
mod reload;
mod rules;
mod server;
mod tree;

use std::path::{Path, PathBuf};

use headgate::Catalog;
use headgate::gate::{Rules, Sight};

pub use self::fault::Fault;
pub use self::reload::Reloader;
pub use self::server::{Secret, ServerSettings};
use self::tree::Node;

const DEFAULT_FILE: &str = "headgate.toml";

/// Every setting in force.
pub struct Config {
    /// The file that was read, if any.
    pub file: Option<PathBuf>,
    pub server: ServerSettings,
    pub catalog: Catalog,
    pub rules: Rules,
    /// What looks like a mistake, but may be meant for another program.
    pub warnings: Vec<String>,
}

impl Config {
    /// Reads `file`, or the default file if there is one, and this process's environment.
    pub fn load(file: Option<&Path>) -> Result<Self, Fault> {
        // A link that leads nowhere is a file that was meant to be there.
        let file = file.or(Some(Path::new(DEFAULT_FILE)).filter(|default| default.symlink_metadata().is_ok()));
        let mut root = file.map_or_else(|| Ok(Node::root()), file::read)?;
        environment::overlay(&mut root)?;

        let mut sections = root.fields()?;
        let server = ServerSettings::read(sections.table("server")?)?;
        let catalog = catalog::read(&mut sections)?;
        let rules = rules::read(&mut sections, &catalog, Sight::Start)?;
        let warnings = environment::near_misses(sections.known());
        sections.finish()?;
        Ok(Self { file: file.map(Path::to_owned), server, catalog, rules, warnings })
    }
}
