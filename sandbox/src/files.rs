//! The file tools' operations. The guest does them, in a cell with the permit's grants.

use crate::cell::GUEST;
use crate::scrutiny::SCRATCH;
use crate::wire::{Io, Life};
use crate::{Call, Error, Outcome, Permit, Sandbox};
use std::path::Path;
use std::time::Duration;

/// The most that a file tool reads or writes. Larger files are for commands.
pub const MAX_FILE_BYTES: usize = 32 << 20;
const PATIENCE: Duration = Duration::from_secs(60);

/// The error is for the caller to read: the file is missing, or the policy keeps it read-only.
pub type FileResult<T> = Result<T, String>;

impl Sandbox {
    pub async fn read_file(&self, permit: Permit) -> Result<FileResult<Vec<u8>>, Error> {
        let path = permit.call.path.clone().unwrap_or_default();
        if self.project().is_hidden(Path::new(&path)).await {
            return Ok(Err("it is hidden by policy, as it may hold secrets; `reveal` in the policy lifts that".into()));
        }
        // One byte more shows that the file goes on.
        let outcome = self.operate(permit, "read", vec![(MAX_FILE_BYTES + 1).to_string()], &[], MAX_FILE_BYTES).await?;
        Ok(match outcome.is_success() {
            true if outcome.stdout.is_whole() => Ok(outcome.stdout.bytes()),
            true => Err("it is larger than 32 MiB: use a command such as `head` or `rg`".into()),
            false => Err(outcome.text()),
        })
    }

    /// Returns the sandbox's notes.
    pub async fn write_file(&self, permit: Permit, content: &[u8]) -> Result<FileResult<Vec<String>>, Error> {
        if content.len() > MAX_FILE_BYTES {
            return Ok(Err("it would be larger than 32 MiB".into()));
        }
        let outcome = self.operate(permit, "write", vec![content.len().to_string()], content, 4096).await?;
        Ok(if outcome.is_success() { Ok(outcome.ending.notes) } else { Err(outcome.text()) })
    }

    /// Runs a program that is to search the permit's path, once that is known not to lead out of the project.
    pub async fn search(&self, permit: Permit, argv: Vec<String>, limit: usize) -> Result<Outcome, Error> {
        self.operate(permit, "within", argv, &[], limit).await
    }

    /// The first of these programs that is on the image's `PATH`.
    pub async fn first_program(&self, names: &[&str]) -> Result<Option<String>, Error> {
        let argv = [GUEST, "which"].into_iter().chain(names.iter().copied());
        let outcome = self.run(Permit::to_read(Call::exec(argv)), &[], Some(PATIENCE)).await?;
        Ok(names.iter().find(|name| outcome.stdout.to_string().trim() == **name).map(ToString::to_string))
    }

    async fn operate(
        &self,
        permit: Permit,
        verb: &str,
        rest: Vec<String>,
        input: &[u8],
        limit: usize,
    ) -> Result<Outcome, Error> {
        let given = Path::new(permit.call.path.as_deref().unwrap_or("."));
        let scratch = SCRATCH.iter().map(Path::new).find(|folder| given.starts_with(folder));
        let within = if permit.leaves_project { Path::new("/") } else { scratch.unwrap_or(self.root()) };
        let [within, path] = [within, &self.root().join(given)].map(|path| path.to_string_lossy().into_owned());
        let argv = [vec![GUEST.into(), verb.into(), within, path], rest].concat();
        let mut process = self.start_as(argv, permit, Io::Pipes, Life::Call).await?;
        process.limit(PATIENCE);
        let outcome = process.finish(input, limit).await;
        outcome.ending.require_cell().map(|()| outcome)
    }
}
