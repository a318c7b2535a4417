//! Failures of the machinery. A denial, a timeout or a failed command is a result instead.

use crate::engine::EngineError;
use crate::project::ProjectError;
use std::io;
use std::path::Path;

#[derive(Debug, thiserror::Error)]
pub enum Error {
    #[error(transparent)]
    Engine(#[from] EngineError),
    #[error(transparent)]
    Project(#[from] ProjectError),
    /// A grant that cannot be honoured on this machine.
    #[error("{0}")]
    Grant(String),
    #[error("a cell did not start: {0}")]
    Cell(String),
    #[error("{0}")]
    Lost(String),
    #[error("a cell did not find this host's {0}: it keeps changing, or the engine runs on another machine")]
    Changed(String),
    #[error("{path}: {cause}")]
    Io { path: String, cause: io::Error },
}

impl Error {
    pub(crate) fn at(path: &Path) -> impl FnOnce(io::Error) -> Error {
        move |cause| Error::Io { path: path.display().to_string(), cause }
    }
}
