//! The three agents of a run: what each is told, and the tools that each has beyond the common ones.

mod coder;
mod initializer;
mod listing;
mod pass;
mod reviewer;

pub use coder::code;
pub use initializer::initialize;

use super::ledger::Standing;
use super::{NOTES, Run, SPEC};
use crate::agent::Session;
use crate::agent::tools::Tools;
use crate::events::Event;
use crate::model::{Opening, Role, ToolSpec};
use crate::text;

/// The first message stays the same size, however long the notes grow.
const NOTES_BYTES: usize = 9000;
pub const GUIDE_BYTES: usize = 30_000;
pub const GUIDES: [&str; 2] = ["AGENTS.md", "CLAUDE.md"];

/// Who a session is.
struct Post<'a> {
    role: Role,
    worker: usize,
    feature: Option<usize>,
    /// The feature's key, which its cost is booked to.
    key: &'a str,
    title: String,
    attempt: u32,
}

impl Run {
    fn session<'a>(&'a self, post: Post, tools: &'a Tools, specs: Vec<ToolSpec>) -> anyhow::Result<Session<'a>> {
        let Post { role, worker, feature, key, title, attempt } = post;
        let events = self.events.in_session(self.book.open_session(key)?).about(feature);
        events.emit(Event::SessionStarted { worker, role, title, attempt });
        let opening = Opening { system: self.prompts.system(&self.site.policy), tools: specs, role, feature, attempt };
        let mut session = Session::new(self.models.of(role), opening, tools, &self.supervision, events);
        if let Some(cap) = self.options.max_feature_cost_usd.filter(|_| feature.is_some()) {
            session.allow(cap - self.book.read(|ledger| ledger.standings.get(key).map_or(0.0, Standing::counted_usd)));
        }
        Ok(session)
    }

    async fn text_at(&self, commit: &str, path: &str) -> anyhow::Result<String> {
        let bytes = self.mainline.history.read(commit, path).await?.unwrap_or_default();
        Ok(encoding_rs::UTF_8.decode(&bytes).0.replace("\r\n", "\n"))
    }

    /// The spec, the project's own instructions for agents, and the notes.
    async fn papers(&self, commit: &str) -> anyhow::Result<[String; 3]> {
        let guides = futures_util::future::try_join_all(GUIDES.map(|name| self.text_at(commit, name)));
        let (spec, notes, guides) = tokio::try_join!(self.text_at(commit, SPEC), self.text_at(commit, NOTES), guides)?;
        let guide = guides.into_iter().find(|guide| !guide.is_empty()).unwrap_or_default();
        Ok([spec, text::clip(&guide, GUIDE_BYTES), text::clip(&notes, NOTES_BYTES)])
    }
}
