//! Pictures that a model's API will accept. One bad picture in a conversation fails every later request, so
//! each is decoded in full, and corrected, before it can enter one.

use std::{fmt, io::Cursor};

use bytes::Bytes;
use image::{DynamicImage, ImageError, ImageFormat, ImageReader, codecs::jpeg::JpegEncoder};

/// The API's limit once a request holds more than 20 pictures. History cannot be edited, so it applies from the first.
const MAX_SIDE: u32 = 2000;
/// 5 MB as base64, the lowest limit among the API's hosts.
const MAX_BYTES: usize = 3_750_000;
const MAX_FILE_BYTES: usize = 64 << 20;
/// Room for a full-page screenshot of 1280 by 50,000 pixels.
const MAX_DECODED_BYTES: u64 = 256 << 20;
const JPEG_QUALITY: u8 = 85;

/// A valid PNG, JPEG, GIF or WebP within the limits. Cheap to clone.
#[derive(Clone, PartialEq, Eq)]
pub struct Picture {
    bytes: Bytes,
    format: ImageFormat,
    width: u32,
    height: u32,
}

#[derive(Debug, thiserror::Error)]
pub enum PictureError {
    #[error("the picture is empty")]
    Empty,
    #[error("not a PNG, JPEG, GIF or WebP picture")]
    UnknownFormat,
    #[error("the picture is too large to decode; crop it or scale it down")]
    TooLarge,
    #[error("the picture is damaged: {0}")]
    Damaged(String),
}

impl From<ImageError> for PictureError {
    fn from(error: ImageError) -> Self {
        match error {
            ImageError::Limits(_) => Self::TooLarge,
            other => Self::Damaged(other.to_string().split_whitespace().collect::<Vec<_>>().join(" ")),
        }
    }
}

impl Picture {
    /// On a thread of its own, as a large picture takes a noticeable time.
    pub async fn decode(bytes: Vec<u8>) -> Result<Picture, PictureError> {
        let decoded = tokio::task::spawn_blocking(move || Picture::from_bytes(&bytes)).await;
        decoded.unwrap_or(Err(PictureError::UnknownFormat))
    }

    /// Takes the format from the content. A picture that already fits keeps its bytes.
    pub fn from_bytes(bytes: &[u8]) -> Result<Picture, PictureError> {
        if bytes.is_empty() {
            return Err(PictureError::Empty);
        }
        if bytes.len() > MAX_FILE_BYTES {
            return Err(PictureError::TooLarge);
        }
        let format = match image::guess_format(bytes) {
            Ok(format @ (ImageFormat::Png | ImageFormat::Jpeg | ImageFormat::Gif | ImageFormat::WebP)) => format,
            _ => return Err(PictureError::UnknownFormat),
        };
        let image = decode(bytes, format)?;
        let (width, height) = (image.width(), image.height());
        if width.max(height) <= MAX_SIDE && bytes.len() <= MAX_BYTES && has_its_ending(bytes, format) {
            return Ok(Picture { bytes: Bytes::copy_from_slice(bytes), format, width, height });
        }
        fit(image, format)
    }

    pub fn media_type(&self) -> &'static str {
        self.format.to_mime_type()
    }

    pub fn bytes(&self) -> &[u8] {
        &self.bytes
    }

    /// Width and height in pixels.
    pub fn size(&self) -> (u32, u32) {
        (self.width, self.height)
    }
}

impl fmt::Debug for Picture {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "Picture({}, {}x{}, {} bytes)", self.media_type(), self.width, self.height, self.bytes.len())
    }
}

fn decode(bytes: &[u8], format: ImageFormat) -> Result<DynamicImage, PictureError> {
    let mut limits = image::Limits::default();
    limits.max_alloc = Some(MAX_DECODED_BYTES);
    let mut reader = ImageReader::with_format(Cursor::new(bytes), format);
    reader.limits(limits);
    let image = reader.decode()?;
    if image.width() == 0 || image.height() == 0 {
        return Err(PictureError::Empty);
    }
    Ok(image)
}

/// Our decoders forgive a file that was cut short. The API's may not, so such a file is encoded afresh.
fn has_its_ending(bytes: &[u8], format: ImageFormat) -> bool {
    match format {
        ImageFormat::Png => bytes.ends_with(b"IEND\xAE\x42\x60\x82"),
        ImageFormat::Jpeg => bytes.ends_with(b"\xFF\xD9"),
        ImageFormat::Gif => bytes.ends_with(b";"),
        _ => true,
    }
}

fn fit(mut image: DynamicImage, source: ImageFormat) -> Result<Picture, PictureError> {
    // PNG keeps the text of a screenshot sharp, so it is tried first.
    let mut format = if source == ImageFormat::Jpeg { ImageFormat::Jpeg } else { ImageFormat::Png };
    let mut side = MAX_SIDE;
    loop {
        if image.width().max(image.height()) > side {
            image = image.thumbnail(side, side);
        }
        let mut bytes = Vec::new();
        match format {
            ImageFormat::Jpeg => {
                JpegEncoder::new_with_quality(&mut bytes, JPEG_QUALITY).encode_image(&image.to_rgb8())?
            }
            _ => image.write_to(Cursor::new(&mut bytes), format)?,
        }
        if bytes.len() <= MAX_BYTES {
            return Ok(Picture { bytes: bytes.into(), format, width: image.width(), height: image.height() });
        }
        if format == ImageFormat::Jpeg {
            side = side * 3 / 4;
        }
        format = ImageFormat::Jpeg;
    }
}
