//! Pictures are corrected, refused or replaced by a note, and never fail a request.

use std::io::Cursor;

use harness::picture::{Picture, PictureError};
use image::{DynamicImage, GrayImage, ImageFormat, RgbImage};

use crate::*;

fn encode(image: impl Into<DynamicImage>, format: ImageFormat) -> Vec<u8> {
    let mut bytes = Vec::new();
    image.into().write_to(Cursor::new(&mut bytes), format).expect("an encoded picture");
    bytes
}

fn noise(side: u32) -> RgbImage {
    let mut bytes = vec![0; (side * side * 3) as usize];
    fastrand::Rng::with_seed(1).fill(&mut bytes);
    RgbImage::from_raw(side, side, bytes).expect("three bytes a pixel")
}

fn small() -> Part {
    Part::Picture(Picture::from_bytes(&encode(noise(8), ImageFormat::Png)).expect("a picture"))
}

#[test]
fn a_fitting_picture_keeps_its_bytes_and_is_known_by_them() {
    for format in [ImageFormat::Png, ImageFormat::Jpeg, ImageFormat::Gif, ImageFormat::WebP] {
        let bytes = encode(noise(8), format);
        let picture = Picture::from_bytes(&bytes).unwrap();
        assert_eq!((picture.media_type(), picture.bytes()), (format.to_mime_type(), bytes.as_slice()));
    }
}

#[test]
fn what_is_not_a_whole_picture_is_refused() {
    let png = encode(noise(32), ImageFormat::Png);
    assert!(matches!(Picture::from_bytes(b""), Err(PictureError::Empty)));
    assert!(matches!(Picture::from_bytes(b"<svg/>"), Err(PictureError::UnknownFormat)));
    assert!(matches!(Picture::from_bytes(&png[..png.len() / 2]), Err(PictureError::Damaged(_))));

    // A GIF's header has no checksum, so its size can be overwritten.
    let mut vast = encode(noise(8), ImageFormat::Gif);
    vast[6..10].fill(0xff);
    assert!(matches!(Picture::from_bytes(&vast), Err(PictureError::TooLarge)));
}

#[tokio::test]
async fn tall_heavy_and_unfinished_pictures_are_corrected() {
    let jpeg = encode(noise(32), ImageFormat::Jpeg);
    let files = [
        encode(GrayImage::new(1280, 20_000), ImageFormat::Png),
        encode(GrayImage::new(9000, 1), ImageFormat::Png),
        encode(noise(1150), ImageFormat::Png),
        jpeg[..jpeg.len() - 2].to_vec(),
    ];
    let pictures = files.map(|file| Picture::from_bytes(&file).unwrap());
    assert_eq!(pictures.each_ref().map(Picture::size), [(128, 2000), (2000, 1), (1150, 1150), (32, 32)]);
    assert_eq!(pictures[2].media_type(), "image/jpeg");
    assert!(pictures[3].bytes().ends_with(b"\xFF\xD9"));
    for spec in BOTH {
        let server = serve([ls()]);
        let mut conversation = begin(&open(spec, &server, &[]));
        let id = ask(&mut conversation).await.calls.remove(0).id;
        conversation.answer(vec![ToolResult { id, parts: pictures.clone().map(Part::Picture).into(), is_error: true }]);
        ask(&mut conversation).await;
        let sent = server.requests().remove(1);
        assert!(sent.pictures().len() == 4 && sent.last_results()[0].starts_with("Error:"));
    }
}

#[tokio::test]
async fn pictures_beyond_the_limit_become_notes() {
    let server = serve([]);
    let mut conversation = begin(&open(DEFAULT_MODEL, &server, &[]));
    conversation.say(vec![small(); 79]);
    ask(&mut conversation).await;
    assert!(!conversation.is_heavy());
    conversation.say(vec![small(); 30]);
    assert!(conversation.is_heavy());
    ask(&mut conversation).await;
    let sent = server.requests().remove(1);
    assert!(sent.pictures().len() == 100 && sent.last_text().contains("no room"));
}

#[tokio::test]
async fn a_server_that_rejects_pictures_gets_notes() {
    for spec in BOTH {
        let server = ModelServer::start(|request| match request.pictures().len() {
            0 => Answer::text(request.last_text()),
            _ => Answer::error(400, "invalid_request_error", "Image input is not supported"),
        });
        let mut conversation = begin(&open(spec, &server, &[]));
        conversation.say(vec![small()]);
        assert!(ask(&mut conversation).await.text.contains("A picture is left out"));
        ask(&mut conversation).await;
        assert_eq!(server.request_count(), 3);
    }
}

#[tokio::test]
async fn a_model_known_to_be_blind_is_sent_no_picture() {
    let server = serve([]);
    server.publish("/props", json!({"modalities": {"vision": false}}));
    let mut conversation = begin(&open("openai:local", &server, &[]));
    conversation.say(vec![small()]);
    ask(&mut conversation).await;
    assert!(server.requests()[0].last_text().contains("A picture is left out"));
}
