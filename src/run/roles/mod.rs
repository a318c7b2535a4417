//! The three agents of a run: what each is told, and the tools that each has beyond the common ones.

mod coder;
mod initializer;
mod listing;
mod pass;
mod reviewer;

pub use coder::code;
pub use initializer::initialize;

use super::{NOTES, Run, SPEC};
use crate::agent::Session;
use crate::agent::tools::Tools;
use crate::events::{Event, Events};
use crate::model::{Opening, Role, ToolSpec};
use crate::prompts::Prompt;
use crate::text;

/// The first message stays the same size, however long the notes grow.
const NOTES_BYTES: usize = 9000;
const GUIDE_BYTES: usize = 30_000;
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
    fn session<'a>(
        &'a self,
        post: Post,
        tools: &'a Tools,
        specs: Vec<ToolSpec>,
    ) -> anyhow::Result<(Session<'a>, Events)> {
        let Post { role, worker, feature, key, title, attempt } = post;
        let events = self.events.in_session(self.book.open_session(key)?).about(feature);
        events.emit(Event::SessionStarted { worker, role, title, attempt });
        let system = self.prompts.message(Prompt::System, &[("policy", &crate::policies::outline(&self.site.policy))]);
        let opening = Opening { system, tools: specs, role, feature, attempt };
        Ok((Session::new(self.models.of(role), opening, tools, &self.supervision, events.clone()), events))
    }

    async fn text_at(&self, commit: &str, path: &str) -> String {
        let bytes = self.mainline.history.read(commit, path).await.unwrap_or_default();
        encoding_rs::UTF_8.decode(&bytes).0.replace("\r\n", "\n")
    }

    /// The spec, the project's own instructions for agents, and the notes.
    async fn papers(&self, commit: &str) -> [String; 3] {
        let (spec, notes) = tokio::join!(self.text_at(commit, SPEC), self.text_at(commit, NOTES));
        let guides = futures_util::future::join_all(GUIDES.map(|name| self.text_at(commit, name))).await;
        let guide = guides.into_iter().find(|guide| !guide.is_empty()).unwrap_or_default();
        [spec, text::clip(&guide, GUIDE_BYTES), text::clip(&notes, NOTES_BYTES)]
    }
}
