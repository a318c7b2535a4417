//! Properties of both readers, on seeded random streams.

use futures_util::FutureExt;
use proptest::{
    collection::vec,
    prelude::*,
    sample::{Index, select},
};
use serde_json::json;

use super::*;
use crate::model::{anthropic::MessageReader, fault::Kind, openai::ChunkReader, settings::Protocol};

const BOTH: [Protocol; 2] = [Protocol::Anthropic, Protocol::OpenAi];

fn read(protocol: Protocol, chunks: Vec<&[u8]>) -> Result<Received, Fault> {
    let mut reader: Box<dyn Reader> = match protocol {
        Protocol::Anthropic => Box::new(MessageReader::default()),
        Protocol::OpenAi => Box::new(ChunkReader::default()),
    };
    let body = stream::iter(chunks).map(|chunk| Ok(Bytes::copy_from_slice(chunk)));
    read_events(body, reader.as_mut(), &|_| {}).now_or_never().unwrap()?;
    reader.finish(CallIds::after(&HashSet::new()), &|_| {})
}

fn wire(events: &[Value]) -> Vec<u8> {
    events.iter().flat_map(|event| format!("data: {event}\r\n\r\n: comment\n").into_bytes()).collect()
}

fn start(index: u64, block: Value) -> Value {
    json!({"type": "content_block_start", "index": index, "content_block": block})
}

fn delta(index: u64, delta: Value) -> Value {
    json!({"type": "content_block_delta", "index": index, "delta": delta})
}

fn ending(reason: &str) -> [Value; 2] {
    [json!({"type": "message_delta", "delta": {"stop_reason": reason}}), json!({"type": "message_stop"})]
}

fn chunk(delta: Value) -> Value {
    json!({"choices": [{"delta": delta}]})
}

fn finish(reason: &str) -> Value {
    json!({"choices": [{"finish_reason": reason}]})
}

/// A text and a call that both hold `text`, a character at a time.
fn reply(protocol: Protocol, text: &str) -> Vec<Value> {
    let arguments = json!({"text": text}).to_string();
    let mut events = Vec::new();
    if protocol == Protocol::Anthropic {
        events.push(start(0, json!({"type": "text", "text": ""})));
        events.extend(text.chars().map(|c| delta(0, json!({"type": "text_delta", "text": c}))));
        events.push(start(1, json!({"type": "tool_use", "id": "a", "name": "write"})));
        events.extend(arguments.chars().map(|c| delta(1, json!({"type": "input_json_delta", "partial_json": c}))));
        events.extend(ending("tool_use"));
    } else {
        events.extend(text.chars().map(|c| chunk(json!({"content": c}))));
        events.push(chunk(json!({"tool_calls": [{"index": 0, "id": "a", "function": {"name": "write"}}]})));
        events.extend(
            arguments.chars().map(|c| chunk(json!({"tool_calls": [{"index": 0, "function": {"arguments": c}}]}))),
        );
        events.push(finish("tool_calls"));
    }
    events
}

fn texts() -> impl Strategy<Value = String> {
    vec(any::<char>(), 0..20).prop_map(|chars| ['x'].into_iter().chain(chars).collect())
}

/// Replaces one value somewhere inside `value`.
fn damage(value: &mut Value, path: &[Index], junk: Value) {
    let child = match (&mut *value, path.first()) {
        (Value::Object(fields), Some(step)) if !fields.is_empty() => {
            let position = step.index(fields.len());
            fields.values_mut().nth(position)
        }
        (Value::Array(items), Some(_)) => items.first_mut(),
        _ => None,
    };
    match child {
        Some(child) => damage(child, &path[1..], junk),
        None => *value = junk,
    }
}

proptest! {
    #![proptest_config(crate::seeded())]

    #[test]
    fn a_reply_is_the_same_however_its_bytes_are_split(text in texts(), size in 1..200usize) {
        for protocol in BOTH {
            let received = read(protocol, wire(&reply(protocol, &text)).chunks(size).collect()).unwrap();
            prop_assert_eq!(&received.text, &text);
            prop_assert_eq!(&received.calls[0].input, &Ok(json!({"text": text})));
        }
    }

    #[test]
    fn a_stream_that_ends_anywhere_early_is_retried(text in texts(), end in any::<Index>()) {
        for protocol in BOTH {
            let bytes = wire(&reply(protocol, &text));
            let end = end.index(bytes.len() - "\r\n: comment\n".len());
            prop_assert_eq!(read(protocol, vec![&bytes[..end]]).unwrap_err().kind, Kind::Transient);
        }
    }

    #[test]
    fn a_stream_with_any_bytes_changed_fails_or_gives_calls_that_can_be_answered(changes in vec(any::<(Index, u8)>(), 1..5)) {
        for protocol in BOTH {
            let mut bytes = wire(&reply(protocol, "x"));
            changes.iter().for_each(|(at, byte)| *at.get_mut(&mut bytes) = *byte);
            let calls = read(protocol, vec![&bytes]).map(|received| received.calls).unwrap_or_default();
            prop_assert!(calls.iter().all(|call| !call.id.is_empty() && !call.name.is_empty()));
        }
    }

    #[test]
    fn a_damaged_stream_fails_or_gives_a_message_that_can_be_sent_back(
        damages in vec((
            any::<Index>(),
            vec(any::<Index>(), 0..7),
            select(vec![json!(null), json!(""), json!(1), json!(u64::MAX), json!([]), json!({}), json!("text"), json!([7])]),
        ), 1..4),
    ) {
        for protocol in BOTH {
            let mut events = reply(protocol, "x");
            for (event, path, junk) in &damages {
                damage(event.get_mut(&mut events), path, junk.clone());
            }
            let Ok(Received { message, calls, .. }) = read(protocol, vec![&wire(&events)]) else { continue };
            let listed = |key: &str| message[key].as_array().cloned().unwrap_or_default();
            let echoed = listed("content").into_iter().filter(|block| block["type"] == "tool_use").chain(listed("tool_calls"));
            let ids: Vec<_> = calls.iter().map(|call| json!(call.id)).collect();
            prop_assert_eq!(&echoed.map(|call| call["id"].clone()).collect::<Vec<_>>(), &ids);
            prop_assert_eq!(ids.iter().filter(|id| *id != "").collect::<HashSet<_>>().len(), calls.len());
            prop_assert!(message["content"] != json!([]) && message["content"] != "");
        }
    }
}

#[test]
fn chat_calls_are_told_apart_without_ids_or_indexes() {
    let piece = |index: Option<u64>, id: &str, name: &str, arguments: &str| {
        chunk(json!({"tool_calls": [{"index": index, "id": id, "function": {"name": name, "arguments": arguments}}]}))
    };
    let (zero, one) = (Some(0), Some(1));
    let cases = [
        [piece(zero, "a", "f", "{"), piece(one, "b", "g", "{}"), piece(zero, "", "", "}")],
        [piece(zero, "a", "f", "{"), piece(zero, "a", "f", "}"), piece(zero, "b", "g", "{}")],
        [piece(None, "", "f", "{"), piece(None, "", "", "}"), piece(None, "", "g", "{}")],
        [piece(zero, "a", "f", "{"), piece(zero, "", "", "}"), piece(one, "a", "g", "")],
    ];
    for pieces in cases {
        let calls = read(Protocol::OpenAi, vec![&wire(&pieces), &wire(&[finish("stop")])]).unwrap().calls;
        let read: Vec<_> = calls.iter().map(|call| (call.name.as_str(), call.input.clone())).collect();
        assert_eq!(read, [("f", Ok(json!({}))), ("g", Ok(json!({})))]);
        assert_ne!(calls[0].id, calls[1].id);
    }
}

#[test]
fn thinking_that_was_cut_before_its_signature_is_not_sent_back() {
    let thinking = start(0, json!({"type": "thinking", "thinking": "Half a"}));
    let received = read(Protocol::Anthropic, vec![&wire(&[thinking]), &wire(&ending("max_tokens"))]).unwrap();
    assert_eq!(received.message["content"], json!([{"type": "text", "text": NO_REPLY}]));
}

#[test]
fn a_reply_of_many_small_events_is_bounded() {
    let piece = "x".repeat(100_000);
    let opening = wire(&[start(0, json!({"type": "text"}))]);
    let events = [delta(0, json!({"type": "text_delta", "text": piece})), chunk(json!({"content": piece}))];
    for (protocol, event) in BOTH.into_iter().zip(events) {
        let event = wire(&[event]);
        let chunks = [opening.as_slice()].into_iter().chain([event.as_slice(); 50]).collect();
        assert_eq!(read(protocol, chunks).unwrap_err().detail, too_large().detail);
    }
}
