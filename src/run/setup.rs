//! The policy's `setup` calls, which prepare a fresh checkout.

use super::site::{Site, require_sound};
use crate::agent::tools::{Tools, describe};
use sandbox::Call;
use sandbox::policy::SetupCall;
use sandbox::state::digest;
use std::path::{Path, PathBuf};

const SETUP_DEPTH: usize = 3;

/// The `setup` calls for one tree.
pub struct Setup {
    calls: Vec<Call>,
    /// The same for trees that give the same result. `None` if that cannot be told.
    pub key: Option<String>,
    pub kept: Vec<PathBuf>,
    /// The inputs that the tree lacks, and that the calls may write.
    pub missing_inputs: Vec<PathBuf>,
}

impl Site {
    /// `files` holds each file's id and path.
    pub fn setup(&self, files: &[(String, String)]) -> Setup {
        let (mut calls, mut kept, mut facts) = (Vec::new(), Vec::new(), Some(self.machine.image.clone()));
        let mut missing_inputs = Vec::new();
        let has_name = |path: &str, name: &str| Path::new(path).file_name().is_some_and(|it| it == name);
        for step @ SetupCall { beside, inputs, keep, .. } in &self.policy.settings().setup {
            let marked = |name| {
                files
                    .iter()
                    .map(|(_, path)| Path::new(path))
                    .filter(move |path| path.ends_with(name) && path.iter().count() <= SETUP_DEPTH)
            };
            let mut folders: Vec<&Path> =
                beside.as_ref().map_or(vec![Path::new("")], |name| marked(name).filter_map(Path::parent).collect());
            folders.retain(|folder| !sandbox::project::is_dependency(folder));
            folders.sort();
            for folder in folders {
                calls.push(Call { cwd: Some(folder.to_string_lossy().into()), ..step.call() });
                let paths = inputs.iter().map(|name| folder.join(name));
                missing_inputs.extend(paths.filter(|input| files.iter().all(|(_, path)| input != Path::new(path))));
                kept.extend(keep.iter().map(|name| folder.join(name)));
                facts = facts.filter(|_| !inputs.is_empty());
            }
            let deciding = files.iter().filter(|(_, path)| inputs.iter().any(|name| has_name(path, name)));
            facts = facts.map(|facts| deciding.fold(facts, |facts, (id, path)| facts + id + path));
        }
        kept.sort();
        kept.dedup();
        Setup {
            key: facts.map(|facts| digest(format!("{facts}{calls:?}{kept:?}").as_bytes())),
            calls,
            kept,
            missing_inputs,
        }
    }

    /// The inner error is the output of the call that failed.
    pub async fn run_setup(&self, tools: &Tools, setup: &Setup) -> anyhow::Result<Result<(), String>> {
        for call in &setup.calls {
            let permit = match tools.authorize(call.clone()).await {
                Ok(permit) => permit,
                Err(denial) => return Ok(Err(denial.to_string())),
            };
            let shown = permit.call().to_string();
            let outcome = tools.sandbox.run(permit, &[], None).await?;
            require_sound(&outcome, self.store.folder())?;
            if !outcome.is_success() {
                return Ok(Err(format!("`{shown}` failed:\n{}", describe(&outcome).text)));
            }
        }
        Ok(Ok(()))
    }
}
