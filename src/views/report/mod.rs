//! The report: one HTML file that needs nothing else. Text enters it only through the templates, which escape it, and
//! its content policy lets no script run but our own.

mod chart;
mod facts;
mod page;

use crate::run::standing::Snapshot;
use crate::run::store::Store;
use anyhow::Context;
use std::path::Path;

pub fn write(project: &Path, store: &Store, snapshot: &Snapshot, output: &Path) -> anyhow::Result<()> {
    let page = page::render(project, store, snapshot, &facts::Facts::gather(store));
    sandbox::state::write_atomically(output, page.into_string().as_bytes())
        .with_context(|| output.display().to_string())
}
