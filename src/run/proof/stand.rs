//! One commit of a project, to be started outside any run, for `verify` and `preview`.

use super::{Check, Prover, Provers};
use crate::run::FEATURE_LIST;
use crate::run::features::FeatureList;
use crate::run::repo::{Git, History, Origin};
use crate::run::site::Site;
use anyhow::Context;
use std::ops::Deref;

pub struct Stand {
    pub commit: String,
    pub list: FeatureList,
    site: Site,
    history: History,
    provers: Provers,
    /// Its own, so that a run can go on beside it.
    _folder: tempfile::TempDir,
}

impl Stand {
    pub async fn open(site: Site, revision: &str) -> anyhow::Result<Stand> {
        Git::require().await?;
        let origin = Origin::find(&site.project)
            .await?
            .context("the project is not a git repository: `harness run` makes it one")?;
        let commit = origin
            .git
            .resolve(&format!("{revision}^{{commit}}"))
            .await
            .with_context(|| format!("there is no commit `{revision}`"))?;
        sandbox::state::make_private(site.store.folder())?;
        let folder = tempfile::Builder::new().prefix("stand-").tempdir_in(site.store.folder())?;
        let history = History::open(&folder.path().join("work.git"), &origin, site.machine.author()).await?;
        let list = FeatureList::parse(&history.read(&commit, FEATURE_LIST).await?.unwrap_or_default())?;
        Ok(Stand {
            commit,
            list,
            site,
            history,
            provers: Provers::new(folder.path().join("checkouts")),
            _folder: folder,
        })
    }

    pub async fn start(&self, checks: &[(usize, Check)]) -> anyhow::Result<impl Deref<Target = Prover>> {
        self.provers
            .at(&self.site, &self.history, &self.commit, &checks.iter().map(|(_, check)| check).collect::<Vec<_>>())
            .await
    }

    pub async fn close(&self) {
        self.provers.close(&self.site).await;
    }
}
