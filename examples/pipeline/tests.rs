//! Tests of whole batches on folders of awkward files, and of the kernels on awkward arguments.

use std::ffi::OsStr;
use std::fs;
use std::io::Cursor;
use std::os::unix::ffi::OsStrExt;
use std::os::unix::fs::symlink;
use std::path::{Path, PathBuf};

use cutask::{Data, Grid, Runtime};
use futures::FutureExt;
use image::ImageFormat::{Jpeg, Png};
use image::codecs::png::PngEncoder;
use image::{DynamicImage, ImageEncoder, ImageFormat, Rgb, RgbImage};
use tempfile::TempDir;

use crate::batch::Batch;
use crate::budget::Budget;
use crate::kernels::{grey, sobel};

/// An input folder and an output folder.
struct Folders(TempDir, TempDir);

impl Folders {
    fn new() -> Self {
        Self(TempDir::new().unwrap(), TempDir::new().unwrap())
    }

    fn input(&self, name: impl AsRef<Path>) -> PathBuf {
        self.0.path().join(name)
    }

    fn output(&self, name: impl AsRef<Path>) -> PathBuf {
        self.1.path().join(name)
    }

    fn add(&self, name: impl AsRef<Path>, contents: &[u8]) {
        fs::write(self.input(name), contents).unwrap();
    }

    /// How many images were written, and how many skipped.
    async fn run(&self) -> (usize, usize) {
        let runtime = Runtime::new().await.unwrap();
        let summary = Batch::open(self.0.path(), self.1.path()).unwrap().run(&runtime).await.unwrap();
        runtime.shutdown().await.unwrap();
        (summary.written, summary.skipped)
    }

    fn edges(&self, name: impl AsRef<Path>) -> Vec<u8> {
        image::open(self.output(name)).unwrap().as_luma8().expect("8-bit grey").to_vec()
    }
}

fn encode(image: impl Into<DynamicImage>, format: ImageFormat) -> Vec<u8> {
    let mut bytes = Cursor::new(Vec::new());
    image.into().write_to(&mut bytes, format).unwrap();
    bytes.into_inner()
}

/// A black row, which the length of its output identifies.
fn row(width: u32, format: ImageFormat) -> Vec<u8> {
    encode(RgbImage::new(width, 1), format)
}

#[tokio::test]
async fn every_colour_type_gives_the_known_edges() {
    // The grey levels are 0, 18, 0 above 0, 0, 100.
    let mut image = RgbImage::new(3, 2);
    image.put_pixel(1, 0, Rgb([10, 20, 30]));
    image.put_pixel(2, 1, Rgb([100, 100, 100]));
    let image = DynamicImage::from(image);
    let mut transparent = image.to_rgba8();
    transparent.pixels_mut().for_each(|pixel| pixel[3] = 0);
    let mut deep = image.to_rgb16();
    deep.iter_mut().for_each(|sample| *sample |= 0xFF);
    let levels = image::GrayImage::from_raw(3, 2, vec![0, 18, 0, 0, 0, 100]).unwrap();

    let folders = Folders::new();
    let images: [DynamicImage; 4] = [image, transparent.into(), deep.into(), levels.into()];
    for (index, image) in images.into_iter().enumerate() {
        folders.add(format!("{index}.png"), &encode(image, Png));
    }
    assert_eq!(folders.run().await, (4, 0));
    for index in 0..4 {
        assert_eq!(folders.edges(format!("{index}.png")), [72, 164, 255, 36, 255, 255], "image {index}");
    }
}

#[tokio::test]
async fn every_exif_orientation_comes_out_upright() {
    let level = |x, y| image::Luma([(x * 9 + y * y * 5) as u8]);
    // For each value of the tag, where the upright image of 4 × 3 has the pixel that is stored at (x, y).
    let places: [fn(u32, u32) -> _; 8] = [
        |x, y| (x, y),
        |x, y| (3 - x, y),
        |x, y| (3 - x, 2 - y),
        |x, y| (x, 2 - y),
        |x, y| (y, x),
        |x, y| (3 - y, x),
        |x, y| (3 - y, 2 - x),
        |x, y| (y, 2 - x),
    ];
    let folders = Folders::new();
    for (tag, place) in (1u8..).zip(places) {
        let (width, height) = if tag < 5 { (4, 3) } else { (3, 4) };
        let stored = image::GrayImage::from_fn(width, height, |x, y| level(place(x, y).0, place(x, y).1));
        let mut png = Vec::new();
        let mut encoder = PngEncoder::new(&mut png);
        encoder
            .set_exif_metadata(
                [&b"II*\0\x08\0\0\0\x01\0\x12\x01\x03\0\x01\0\0\0"[..], &[tag], &[0; 7]].concat(),
            )
            .unwrap();
        stored.write_with_encoder(encoder).unwrap();
        folders.add(format!("{tag}.png"), &png);
    }
    assert_eq!(folders.run().await, (8, 0));
    let edges = |tag| image::open(folders.output(format!("{tag}.png"))).unwrap();
    assert!((2..=8).all(|tag| edges(tag) == edges(1)));
}

#[tokio::test]
async fn each_input_gets_an_output_of_its_own() {
    let cases: [(&[u8], _, &[u8]); 6] = [
        (b"a.png", Png, b"a.png"),
        (b"a.PNG", Png, b"a.PNG.png"),
        (b"a.jpg", Jpeg, b"a.jpg.2.png"),
        (b"a.jpg.png", Png, b"a.jpg.png"),
        (b"A.JPEG", Png, b"A.png"),
        (b"caf\xE9.png", Jpeg, b"caf\xE9.png"),
    ];
    let folders = Folders::new();
    for (width, (input, format, _)) in (1..).zip(cases) {
        folders.add(OsStr::from_bytes(input), &row(width, format));
    }
    assert_eq!(folders.run().await, (6, 0));
    for (width, (_, _, output)) in (1..).zip(cases) {
        assert_eq!(folders.edges(OsStr::from_bytes(output)).len(), width);
    }
}

#[tokio::test]
async fn bad_files_are_skipped_and_leave_nothing_behind() {
    let noise = RgbImage::from_fn(64, 64, |x, y| Rgb([(x * y * 37) as u8; 3]));
    let (png, jpeg) = (encode(noise.clone(), Png), encode(noise, Jpeg));
    let folders = Folders::new();
    folders.add("blocked.png", &png);
    fs::create_dir(folders.output("blocked.png")).unwrap();
    folders.add("empty.png", b"");
    folders.add("half-1.png", &png[..png.len() / 2]);
    folders.add("half-2.jpg", &jpeg[..jpeg.len() / 2]);
    symlink("gone", folders.input("link.png")).unwrap();
    folders.add("notes.txt", b"ignored");
    folders.add("._whole.jpg", b"\0\x05\x16\x07 Mac OS X");
    folders.add(".hidden.png", &png);
    fs::create_dir(folders.input("subfolder.png")).unwrap();
    folders.add("whole.jpg", &[&jpeg[..], b"\xFF\xDA and a trailer"].concat());

    assert_eq!(folders.run().await, (1, 5));
    assert_eq!(folders.edges("whole.png").len(), 64 * 64);
    assert_eq!(fs::read_dir(folders.1.path()).unwrap().count(), 2);
}

#[tokio::test]
async fn links_never_lead_to_overwriting() {
    let original = row(2, Png);
    let folders = Folders::new();
    for name in ["a.png", "b.png", "d.png"] {
        folders.add(name, &original);
    }
    symlink(folders.input("b.png"), folders.output("a.png")).unwrap();
    fs::hard_link(folders.input("a.png"), folders.output("b.png")).unwrap();
    fs::write(folders.output("c.png"), &original).unwrap();
    symlink(folders.output("c.png"), folders.input("c.png")).unwrap();
    folders.add("e.png", &row(5, Png));
    symlink("d.png", folders.output("e.png")).unwrap();

    assert_eq!(folders.run().await, (2, 3));
    for name in ["a.png", "b.png", "c.png"] {
        assert_eq!(fs::read(folders.input(name)).unwrap(), original, "{name}");
    }
    assert_eq!((folders.edges("d.png").len(), folders.edges("e.png").len()), (2, 5));

    symlink(folders.0.path(), folders.output("same")).unwrap();
    let refusal = Batch::open(folders.0.path(), &folders.output("same")).err().unwrap();
    assert!(refusal.to_string().contains("the input folder"), "{refusal}");
}

#[tokio::test]
async fn a_large_image_runs_alone_and_a_huge_one_is_refused() {
    let budget = Budget::new(10, 100, "pixels");
    let small = budget.take(1).await.unwrap();
    assert!(budget.take(100).now_or_never().is_none());
    drop(small);
    let _large = budget.take(100).await.unwrap();
    assert!(budget.take(1).now_or_never().is_none());
    assert!(budget.take(101).await.is_err());
}

#[tokio::test]
async fn kernels_fill_their_output_for_any_grid_and_lengths() {
    let runtime = Runtime::new().await.unwrap();
    let flow = runtime.flow();
    let input = Data::from([10, 20, 30, 40, 50]);
    for grid in [Grid::new(1, 1), Grid::new([2, 3, 2], [3, 2, 2])] {
        let output = Data::from([9; 6]);
        flow.launch(grey(&input, &output), grid).unwrap();
        assert_eq!(*output.read().await.unwrap(), [18, 0, 0, 0, 0, 0]);

        for (width, edges) in [(2, [120, 120, 120, 120, 0, 0]), (0, [0; 6]), (usize::MAX, [0; 6])] {
            let output = Data::from([9; 6]);
            flow.launch(sobel(width, &input, &output), grid).unwrap();
            assert_eq!(*output.read().await.unwrap(), edges, "width {width}");
        }
    }
}
