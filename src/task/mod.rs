//! `harness task`: one supervised job in the user's own folder.

mod mentions;
mod papers;
mod terms;

pub use papers::find_memory;
pub use terms::Terms;

use crate::agent::tools::Tools;
use crate::agent::{End, Session, Supervision};
use crate::events::{Event, Events};
use crate::model::{Model, Opening, Part, Role};
use crate::prompts::{Prompt, Prompts};
use crate::run::GUIDE_BYTES;
use crate::run::store::Store;
use crate::terminal::Terminal;
use crate::text;
use std::path::Path;

pub enum Job {
    New(String),
    /// The top entry of the instructions file.
    Listed,
    /// The task with this memory file; with more to say, if anything.
    Resumed(String, Option<String>),
}

pub struct Task<'a> {
    pub project: &'a Path,
    pub tools: &'a Tools,
    pub model: &'a Model,
    pub prompts: &'a Prompts,
    pub supervision: &'a Supervision,
    pub terminal: Option<Terminal>,
    pub events: Events,
    pub store: &'a Store,
    pub terms: Terms,
}

impl Task<'_> {
    pub async fn run(&self, job: Job) -> anyhow::Result<End> {
        let (request, resumed) = match job {
            Job::New(request) => (request, None),
            Job::Listed => (papers::top_instruction(self.tools).await?, None),
            Job::Resumed(memory, more) => (more.unwrap_or_default(), Some(memory)),
        };
        let attached = self.attachments(&request).await?;
        let memory = match &resumed {
            Some(path) => path.clone(),
            None => papers::create_memory(self.project, self.tools, &request).await?,
        };
        self.terms.save(self.store, &memory)?;
        let remembered = if resumed.is_some() {
            papers::read(self.tools, &memory).await?.unwrap_or_default()
        } else {
            String::new()
        };
        if resumed.is_some() && !request.is_empty() {
            papers::add_request(self.tools, &memory, &request).await?;
        }
        let facts = [
            ("project_instructions", text::clip(&papers::guide(self.tools).await?, GUIDE_BYTES)),
            ("memory_file", memory.clone()),
            ("memory", text::clip(&remembered, 60_000)),
            ("task", request.clone()),
        ];
        let first = self.prompts.message(Prompt::Task, &facts.each_ref().map(|(tag, text)| (*tag, text.as_str())));
        let system = self.prompts.system(&self.tools.policy);
        let attempt = 1 + u32::from(resumed.is_some());
        let opening = Opening { system, tools: self.tools.specs().await?, role: Role::Task, feature: None, attempt };
        self.events.emit(Event::SessionStarted { worker: 0, role: Role::Task, title: memory.clone(), attempt });
        let mut session = Session::new(self.model, opening, self.tools, self.supervision, self.events.clone());
        let mut message = [vec![Part::Text(first)], attached].concat();
        loop {
            let end = session.work(message, &mut ()).await?;
            match if matches!(end, End::Finished(_) | End::Failed(_)) { self.follow_up(&memory).await } else { None } {
                Some(next) => message = next,
                None => return Ok(end),
            }
        }
    }

    async fn follow_up(&self, memory: &str) -> Option<Vec<Part>> {
        loop {
            let asked = self.terminal.as_ref()?.ask("\nAnything more? (Enter to finish) ".into());
            let line = self.supervision.stop.run_until_cancelled(asked).await?.filter(|line| !line.is_empty())?;
            let take = async {
                let attached = self.attachments(&line).await?;
                papers::add_request(self.tools, memory, &line).await.map(|()| attached)
            };
            match take.await {
                Ok(attached) => return Some([vec![Part::Text(line)], attached].concat()),
                Err(error) => self.events.notice(format!("{error:#}")),
            }
        }
    }
}
