//! Why a task was not done, in more detail than the layer above needs.

use std::sync::Arc;

use crate::shared::backend::Failure;

#[derive(Clone, Debug, PartialEq, Eq)]
pub(super) enum Fault {
    /// The server is working, and asks for it to be sent later.
    Busy,
    /// Someone else holds its receipt, and has not finished.
    Claimed,
    /// Its slot is moving, so its keys can be reached only one at a time.
    Moving,
    /// Some of its parts had an effect, and others stayed busy.
    Unfinished,
    /// It failed for this cause, and had no effect.
    Unapplied(Arc<str>),
    /// It failed for this cause, and may have had some or all of its effect.
    InDoubt(Arc<str>),
}

impl Fault {
    /// This fault of one part, as the fault of a request whose other parts have had an effect.
    pub fn after_other_parts(self) -> Self {
        match self {
            Self::Unapplied(cause) | Self::InDoubt(cause) => Self::InDoubt(cause),
            Self::Busy | Self::Claimed | Self::Moving | Self::Unfinished => Self::Unfinished,
        }
    }
}

impl From<Fault> for Failure {
    fn from(fault: Fault) -> Self {
        match fault {
            Fault::Busy | Fault::Claimed | Fault::Moving => Self::Busy,
            Fault::Unfinished => Self::Unfinished,
            Fault::Unapplied(cause) | Fault::InDoubt(cause) => Self::Unavailable(cause),
        }
    }
}
