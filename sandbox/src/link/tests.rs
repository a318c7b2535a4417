use super::*;
use crate::wire::{Io, Life, Note, Request};
use proptest::prelude::*;
use tokio::io::AsyncReadExt;

fn frame(stream: u32, kind: Kind, payload: &[u8]) -> Vec<u8> {
    [&Header { stream, kind, length: payload.len() }.to_bytes()[..], payload].concat()
}

async fn fault_after(bytes: Vec<u8>) -> Option<String> {
    let (link, _incoming) = Link::new(Side::Host, futures_util::stream::iter([Ok(bytes.into())]), tokio::io::sink());
    let _stream = link.open(b"");
    link.closed().await;
    link.fault()
}

#[tokio::test]
async fn a_stream_that_nobody_reads_does_not_hold_up_another() {
    let (near, far) = tokio::io::duplex(4096);
    let ((host, _), (_guest, mut incoming)) = (Link::over(Side::Host, near), Link::over(Side::Guest, far));
    let sent: Vec<u8> = (0..3 * WINDOW).map(|index| (index % 251) as u8).collect();
    for name in [&b"unread"[..], b"read"] {
        let (mut stream, sent) = (host.open(name), sent.clone());
        tokio::spawn(async move { stream.write_all(&sent).await });
    }
    let (_unread, (name, mut stream)) = (incoming.recv().await, incoming.recv().await.unwrap());
    let mut received = Vec::new();
    stream.read_to_end(&mut received).await.unwrap();
    assert_eq!(name, "read");
    assert!(received == sent);
}

#[tokio::test]
async fn a_guest_that_breaks_a_bound_is_cut_off() {
    assert_eq!(fault_after(frame(3, Kind::Data, b"fine")).await, None);
    for (bytes, fault) in [
        (vec![0xff; 64], "broken frame"),
        (frame(3, Kind::Data, &vec![0; WINDOW]), "more than its window"),
        (frame(3, Kind::Data, b"").repeat(WINDOW / FRAME_COST + 1), "more than its window"),
        (frame(3, Kind::Eof, b"").repeat(MAX_NOTE_BYTES / FRAME_COST + 1), "more than its window"),
        (frame(3, Kind::Credit, &1u32.encode()), "credit"),
        (frame(5, Kind::Open, b""), "not its own"),
    ] {
        assert!(fault_after(bytes).await.unwrap().contains(fault), "{fault}");
    }
}

proptest! {
    #![proptest_config(crate::seeded())]

    #[test]
    fn a_request_reads_back_and_a_cut_one_does_not(argv: Vec<String>, cwd: String, rows: u16, cut: prop::sample::Index) {
        let request = Request::Spawn { argv, cwd, env: vec![], io: Io::Terminal { rows, columns: 1 }, life: Life::Service };
        let bytes = request.encode();
        prop_assert_eq!(Request::decode(&bytes[..cut.index(bytes.len())]), None);
        prop_assert_eq!(Request::decode(&bytes), Some(request));
    }

    #[test]
    fn frames_fare_the_same_however_they_are_split(
        frames in prop::collection::vec((0..6u32, 0..8u8, prop::collection::vec(any::<u8>(), 0..6)), 0..12),
        size in 1..40usize,
    ) {
        let raw = |(stream, kind, payload): &(u32, u8, Vec<u8>)| {
            let mut bytes = frame(*stream, Kind::Open, payload);
            bytes[4] = *kind;
            bytes
        };
        let bytes: Vec<u8> = frames.iter().flat_map(raw).collect();
        let outcome = async |size: usize| {
            let pieces: Vec<_> = bytes.chunks(size).map(|piece| Ok(Bytes::copy_from_slice(piece))).collect();
            let (link, _incoming) = Link::new(Side::Host, futures_util::stream::iter(pieces), tokio::io::sink());
            let (mut stream, mut items) = (link.open(b""), Vec::new());
            link.closed().await;
            while let Some(item) = stream.next().await {
                items.push(item);
            }
            (items, link.fault())
        };
        let runtime = tokio::runtime::Builder::new_current_thread().build().unwrap();
        prop_assert_eq!(runtime.block_on(outcome(size)), runtime.block_on(outcome(usize::MAX)));
    }

    #[test]
    fn noise_decodes_only_to_what_encodes_to_it(tag in 0u8..8, rest in prop::collection::vec(prop_oneof![0u8..3, any::<u8>()], 0..40)) {
        let bytes = [vec![tag], rest].concat();
        prop_assert!(Note::decode(&bytes).is_none_or(|note| note.encode() == bytes));
        prop_assert!(Request::decode(&bytes).is_none_or(|request| request.encode() == bytes));
    }
}
