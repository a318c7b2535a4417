//! The user's next message. Whatever it is given, it yields one that a server accepts.

use std::{io, ops::Add};

use serde::Serialize;

use super::{Part, ToolCall, ToolResult, bounds};

const NO_RESULT: &str = "This call was not run.";
const NO_OUTPUT: &str = "(no output)";
const NOTHING_SAID: &str = "Continue.";
const NO_ROOM: &str = "(A picture is left out here: the conversation has no room for more.)";
const NO_PICTURES: &str = "(A picture is left out here: the model's server does not accept it.)";
/// The JSON around a part, generously.
const FRAMING_BYTES: usize = 100;
const FRAMING_TOKENS: u64 = 10;

/// How much of each limit on a request something takes.
#[derive(Clone, Copy, Default)]
pub struct Weight {
    pub bytes: usize,
    pub pictures: usize,
    pub tokens: u64,
}

impl Weight {
    pub fn of_json(value: &impl Serialize) -> Weight {
        let mut count = Count(0);
        // Counting cannot fail, and neither can serialising strings and JSON values.
        let _ = serde_json::to_writer(&mut count, value);
        Weight::of_bytes(count.0)
    }

    /// Five bytes for two tokens: code on the newest tokenisers comes to a little less.
    pub fn of_bytes(bytes: usize) -> Weight {
        Weight { bytes, pictures: 0, tokens: (bytes as u64 * 2).div_ceil(5) }
    }

    fn of_part(part: &Part) -> Weight {
        let content = match part {
            Part::Text(text) => Weight::of_json(text),
            Part::Picture(picture) => {
                let (width, height) = picture.size();
                // One token for each patch of 28 by 28 pixels.
                let tokens = u64::from(width.div_ceil(28) * height.div_ceil(28));
                Weight { bytes: picture.bytes().len().div_ceil(3) * 4, pictures: 1, tokens }
            }
        };
        content + Weight { bytes: FRAMING_BYTES, pictures: 0, tokens: FRAMING_TOKENS }
    }
}

impl Add for Weight {
    type Output = Weight;

    fn add(self, other: Weight) -> Weight {
        Weight {
            bytes: self.bytes + other.bytes,
            pictures: self.pictures + other.pictures,
            tokens: self.tokens.saturating_add(other.tokens),
        }
    }
}

struct Count(usize);

impl io::Write for Count {
    fn write(&mut self, bytes: &[u8]) -> io::Result<usize> {
        self.0 += bytes.len();
        Ok(bytes.len())
    }

    fn flush(&mut self) -> io::Result<()> {
        Ok(())
    }
}

#[derive(Clone, Default)]
pub struct Draft {
    /// One for each call of the last reply, in its order. Each says "not run" until it is answered.
    pub results: Vec<ToolResult>,
    said: Vec<Part>,
}

impl Draft {
    pub fn answering(calls: &[ToolCall]) -> Draft {
        let not_run =
            |call: &ToolCall| ToolResult { id: call.id.clone(), parts: vec![note(NO_RESULT)], is_error: true };
        Draft { results: calls.iter().map(not_run).collect(), said: Vec::new() }
    }

    /// `history` is the weight of everything before this message.
    pub fn say(&mut self, parts: Vec<Part>, history: Weight) {
        let parts = admit(parts, &mut (history + self.weight()));
        self.said.extend(parts);
    }

    /// A result for no call is dropped, since the API would reject it.
    pub fn answer(&mut self, results: Vec<ToolResult>, history: Weight) {
        let mut weight = history + self.weight();
        for result in results {
            if let Some(slot) = self.results.iter_mut().find(|slot| slot.id == result.id) {
                let parts = admit(result.parts, &mut weight);
                slot.parts = if parts.is_empty() { vec![note(NO_OUTPUT)] } else { parts };
                slot.is_error = result.is_error;
            }
        }
    }

    /// What follows the results. A request must end with a user message that is not empty.
    pub fn said(&self) -> Vec<Part> {
        if self.results.is_empty() && self.said.is_empty() { vec![note(NOTHING_SAID)] } else { self.said.clone() }
    }

    pub fn weight(&self) -> Weight {
        let ids = self.results.iter().map(|result| Weight::of_json(&result.id));
        let parts = self.results.iter().flat_map(|result| &result.parts).chain(&self.said);
        parts.map(Weight::of_part).chain(ids).fold(Weight::default(), Add::add)
    }

    pub fn without_pictures(&self) -> Draft {
        let mut draft = self.clone();
        for part in draft.results.iter_mut().flat_map(|result| &mut result.parts).chain(&mut draft.said) {
            if matches!(part, Part::Picture(_)) {
                *part = note(NO_PICTURES);
            }
        }
        draft
    }
}

/// The texts among `parts`, as one.
pub fn text_of(parts: &[Part]) -> String {
    let texts = parts.iter().filter_map(|part| match part {
        Part::Text(text) => Some(text.as_str()),
        Part::Picture(_) => None,
    });
    texts.collect::<Vec<_>>().join("\n\n")
}

fn note(text: &str) -> Part {
    Part::Text(text.to_owned())
}

/// Drops what is blank, shortens or replaces what would not fit after `weight`, and adds the rest to it.
fn admit(parts: Vec<Part>, weight: &mut Weight) -> Vec<Part> {
    let mut admitted = Vec::new();
    for part in parts {
        let room = bounds::REQUEST_BYTES.saturating_sub(weight.bytes);
        let part = match part {
            // Python, unlike Rust, counts some control characters as white space.
            Part::Text(text) if text.chars().all(|c| c.is_whitespace() || c.is_control()) => continue,
            // Escaping can turn one byte into six.
            Part::Text(text) => {
                Part::Text(crate::text::clip(&text, (room / 6).clamp(bounds::MIN_TEXT_BYTES, bounds::TEXT_BYTES)))
            }
            picture if weight.pictures < bounds::PICTURES && Weight::of_part(&picture).bytes <= room => picture,
            Part::Picture(_) => note(NO_ROOM),
        };
        *weight = *weight + Weight::of_part(&part);
        admitted.push(part);
    }
    admitted
}
