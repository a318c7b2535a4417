//! Why a run stops, and which errors are worth waiting out.

use super::store::DiskFull;
use crate::model::ModelError;

#[derive(Debug)]
pub enum Finish {
    Complete,
    Iterations,
    OutOfBudget(String),
    Blocked,
    Interrupted,
    Failed(anyhow::Error),
}

impl Finish {
    pub fn code(&self) -> u8 {
        match self {
            Finish::Complete | Finish::Iterations => 0,
            Finish::Failed(error) if !error.downcast_ref().is_some_and(ModelError::is_out_of_funds) => 1,
            Finish::OutOfBudget(_) | Finish::Failed(_) => 3,
            Finish::Blocked => 4,
            Finish::Interrupted => 130,
        }
    }

    pub fn reason(&self) -> String {
        match self {
            Finish::Complete => "all features pass".into(),
            Finish::Iterations => "--max-iterations is reached".into(),
            Finish::OutOfBudget(why) => why.clone(),
            Finish::Blocked => "only blocked features remain".into(),
            Finish::Interrupted => "interrupted".into(),
            Finish::Failed(error) => format!("{error:#}"),
        }
    }
}

/// An error that waiting will not mend.
#[derive(Debug, thiserror::Error)]
#[error("{0}")]
pub(crate) struct Fatal(pub String);

/// Whether the cause may go away by itself, as a stopped engine may.
pub(super) fn may_pass(error: &anyhow::Error) -> bool {
    use sandbox::Error::{Engine, Grant, Project};
    !matches!(error.downcast_ref(), Some(Grant(_) | Project(_) | Engine(sandbox::engine::EngineError::Unenforced(_))))
        && !error.is::<Fatal>()
        && !error.is::<ModelError>()
}

/// Whether the cause is the engine, the image or the disk, and nothing that an agent has done to its clone.
pub(super) fn is_the_machines(error: &anyhow::Error) -> bool {
    error.is::<sandbox::Error>() || error.is::<std::io::Error>() || error.is::<DiskFull>() || error.is::<Fatal>()
}
