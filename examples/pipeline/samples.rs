//! Draws the images for a run with no arguments.

use std::f32::consts::TAU;
use std::fs;
use std::path::Path;

use image::{Rgb, RgbImage};

use crate::Result;

const COUNT: u16 = 8;
const WIDTH: u32 = 640;
const HEIGHT: u32 = 480;

/// Writes flowers with more and more petals, as PNG and JPEG in turn. Files already there are kept.
pub fn draw(folder: &Path) -> Result<()> {
    fs::create_dir_all(folder)?;
    for petals in 3..3 + COUNT {
        let extension = if petals % 2 == 0 { "jpg" } else { "png" };
        let path = folder.join(format!("flower-{petals}.{extension}"));
        if !path.exists() {
            RgbImage::from_fn(WIDTH, HEIGHT, |x, y| flower(petals.into(), x, y)).save(path)?;
        }
    }
    Ok(())
}

fn flower(petals: f32, x: u32, y: u32) -> Rgb<u8> {
    let (x, y) = (x as f32 - WIDTH as f32 / 2.0, y as f32 - HEIGHT as f32 / 2.0);
    let outline = 160.0 + 60.0 * (petals * (y.atan2(x) + TAU / 4.0)).cos();
    match x.hypot(y) / outline {
        ..0.25 => Rgb([250, 220, 60]),
        ..0.65 => Rgb([190, 40, 90]),
        ..1.0 => Rgb([250, 190, 210]),
        _ => Rgb([20, (80.0 + y / 6.0) as u8, 60]),
    }
}
