//! Turns files' bytes into pixels and back. All of it is slow, so none of it runs on the executor.

use std::io::Cursor;

use image::codecs::png::PngEncoder;
use image::metadata::Orientation::{self, Rotate90, Rotate90FlipH, Rotate270, Rotate270FlipH};
use image::{DynamicImage, ExtendedColorType, ImageDecoder, ImageEncoder, ImageFormat, ImageReader};

use crate::Result;

/// The bytes of a PNG or JPEG file whose header has been read.
pub struct Encoded {
    bytes: Vec<u8>,
    format: ImageFormat,
    orientation: Orientation,
    /// Those of the upright image.
    pub width: u32,
    pub height: u32,
}

impl Encoded {
    /// The contents decide the format, since downloads and renames often get the extension wrong.
    pub fn new(bytes: Vec<u8>) -> Result<Self> {
        let format = match image::guess_format(&bytes) {
            Ok(ImageFormat::Jpeg) if !jpeg_is_whole(&bytes) => return Err("the JPEG is cut short".into()),
            Ok(format @ (ImageFormat::Png | ImageFormat::Jpeg)) => format,
            Ok(format) => return Err(format!("it holds {}, not PNG or JPEG", format.to_mime_type()).into()),
            Err(_) if bytes.is_empty() => return Err("the file is empty".into()),
            Err(_) => return Err("it is not a PNG or JPEG image".into()),
        };
        let mut decoder = ImageReader::with_format(Cursor::new(&bytes), format).into_decoder()?;
        let ((width, height), orientation) = (decoder.dimensions(), decoder.orientation()?);
        drop(decoder);
        let is_sideways = matches!(orientation, Rotate90 | Rotate270 | Rotate90FlipH | Rotate270FlipH);
        let (width, height) = if is_sideways { (height, width) } else { (width, height) };
        Ok(Self { bytes, format, orientation, width, height })
    }

    /// Rows of 8-bit RGB, turned upright as EXIF says. Alpha and colour profiles are ignored.
    pub fn into_rgb(self) -> Result<Vec<u8>> {
        // Unlike `decode`, this sets no limit of its own on the image's size. The caller has one.
        let decoder = ImageReader::with_format(Cursor::new(self.bytes), self.format).into_decoder()?;
        let mut image = DynamicImage::from_decoder(decoder)?;
        image.apply_orientation(self.orientation);
        if image.color().bytes_per_pixel() == image.color().channel_count() {
            return Ok(image.into_rgb8().into_raw());
        }
        // The high byte, as libpng and Pillow take it. `into_rgb8` would round instead.
        Ok(image.into_rgb16().iter().map(|sample| (sample >> 8) as u8).collect())
    }
}

/// Whether the end-of-image marker is there. The decoder would make up whatever is missing.
fn jpeg_is_whole(mut bytes: &[u8]) -> bool {
    loop {
        bytes = match bytes {
            [0xFF, 0xD9, ..] => return true,
            // A segment is skipped by its length, because a thumbnail inside has its own end marker.
            [0xFF, 0xC0..=0xCF | 0xDA..=0xFE, high, low, ..] => {
                bytes.get(2 + usize::from(u16::from_be_bytes([*high, *low]))..).unwrap_or_default()
            }
            [_, rest @ ..] => rest,
            [] => return false,
        };
    }
}

/// An 8-bit grey PNG.
pub fn encode_grey(levels: &[u8], width: u32, height: u32) -> Result<Vec<u8>> {
    let mut png = Vec::new();
    PngEncoder::new(&mut png).write_image(levels, width, height, ExtendedColorType::L8)?;
    Ok(png)
}
