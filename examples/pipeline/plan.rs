//! Finds the inputs, and gives each an output name of its own.

use std::collections::HashSet;
use std::ffi::OsString;
use std::path::{Path, PathBuf};
use std::{fs, io};

use image::ImageFormat;

/// One image to process.
pub struct Job {
    pub input: PathBuf,
    /// A file name in the output folder.
    pub output: OsString,
}

impl Job {
    /// Whether another input has the name that this one's output would have had.
    pub fn is_renamed(&self) -> bool {
        self.output != usual_name(&self.input)
    }
}

/// What is in the input folder.
pub struct Plan {
    pub jobs: Vec<Job>,
    /// How many subfolders, hidden files and files of other types there are.
    pub ignored: usize,
}

impl Plan {
    pub fn scan(folder: &Path) -> io::Result<Self> {
        let entries = fs::read_dir(folder)?.map(|entry| Ok(entry?.path())).collect::<io::Result<Vec<_>>>()?;
        let (inputs, others): (Vec<_>, Vec<_>) = entries.into_iter().partition(|path| {
            let is_hidden = path.file_name().is_some_and(|name| name.as_encoded_bytes().starts_with(b"."));
            matches!(ImageFormat::from_path(path), Ok(ImageFormat::Png | ImageFormat::Jpeg))
                && !is_hidden
                && !path.is_dir()
        });
        Ok(Self { jobs: name_outputs(inputs), ignored: others.len() })
    }
}

fn usual_name(input: &Path) -> OsString {
    input.with_extension("png").file_name().unwrap_or_default().to_owned()
}

/// Of `a.png` and `a.jpg`, the first gets `a.png` and the second `a.jpg.png`.
fn name_outputs(mut inputs: Vec<PathBuf>) -> Vec<Job> {
    inputs.sort_by_cached_key(|input| (input.extension() != Some("png".as_ref()), input.clone()));
    let mut jobs: Vec<_> =
        inputs.into_iter().map(|input| Job { output: usual_name(&input), input }).collect();

    // All usual names are claimed first, so that a made-up name never displaces one.
    let mut taken = HashSet::new();
    let clashing: Vec<_> = jobs.iter_mut().filter(|job| !taken.insert(job.output.clone())).collect();
    for job in clashing {
        for attempt in 1.. {
            job.output = job.input.file_name().unwrap_or_default().to_owned();
            job.output.push(if attempt == 1 { ".png".to_owned() } else { format!(".{attempt}.png") });
            if taken.insert(job.output.clone()) {
                break;
            }
        }
    }
    jobs
}
