//! Every fixed limit on what is sent to a model or taken from one.

use std::time::Duration;

/// The API takes 32 MB. The rest is for framing, and for the short notes that replace what does not fit.
pub const REQUEST_BYTES: usize = 28_000_000;
/// Leaves room for a large turn and a hand-over.
pub const HEAVY_BYTES: usize = 20_000_000;
/// The API's limit on 200K models, the lowest that it has.
pub const PICTURES: usize = 100;
pub const HEAVY_PICTURES: usize = 80;
/// One text, about 150K tokens: more than any specification, less than the smallest hosted context.
pub const TEXT_BYTES: usize = 400_000;
/// What a text keeps even when the request has no room left.
pub const MIN_TEXT_BYTES: usize = 500;

/// A budget must keep the longest possible reply in hand, so requests ask for less than the models allow.
pub const OUTPUT_TOKENS: u64 = 64_000;
/// Asked for even when the context seems full, since the estimate errs high.
pub const MIN_OUTPUT_TOKENS: u64 = 1024;

/// One event, or one reply that is not streamed.
pub const EVENT_BYTES: usize = 4 << 20;
/// What is kept of one reply: several times what 128K tokens take, and less than a heavy request has spare.
pub const REPLY_BYTES: usize = 4 << 20;
/// A whole stream. Chat completions wrap each token in some 300 bytes.
pub const STREAM_BYTES: usize = 128 << 20;
/// Blocks or calls in one reply.
pub const BLOCKS: usize = 1000;
/// Levels in a call's arguments. Parsers commonly stop at 128, and a request adds levels of its own.
pub const ARGUMENT_DEPTH: usize = 64;
/// OpenAI's limit on a tool's name, which it also applies to the calls in a history.
pub const NAME_CHARS: usize = 64;
/// Ends a stream that only ever pings. The hosted API's own limit is one hour.
pub const STREAM_TIME: Duration = Duration::from_secs(2 * 3600);
pub const ERROR_BYTES: usize = 64 << 10;
/// What an error message quotes of a server's words.
pub const DETAIL_CHARS: usize = 300;
/// OpenRouter's list of models takes a few megabytes.
pub const LISTING_BYTES: usize = 16 << 20;

pub const CONNECT_TIME: Duration = Duration::from_secs(30);
/// The table is a good fallback, so the start of a run does not wait long for better limits.
pub const DISCOVERY_TIME: Duration = Duration::from_secs(5);
/// The end of an outage is noticed within this time.
pub const MAX_BACKOFF: Duration = Duration::from_secs(60);
/// Attempts at a request whose fault is unlikely to pass with time.
pub const DOUBTFUL_ATTEMPTS: u32 = 4;
/// Continuations of one paused turn.
pub const PAUSES: usize = 8;
/// Before a paused turn is taken up again.
pub const PAUSE: Duration = Duration::from_millis(100);
