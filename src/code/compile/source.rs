//! Compiles CUDA C++, through the cache, with the first compiler that takes it.

use std::path::{Path, PathBuf};

use super::cache::{Entry, Hasher, Origin};
use super::in_process::InProcess;
use super::includes::{Found, Search, folder_of};
use super::nvcc::Nvcc;
use super::nvrtc::Nvrtc;
use super::options::{self, PRE_INCLUDE};
use super::shims::{self, DIALECTS};
use super::unit::{Checks, Outcome, Output, PREAMBLE, Unit};
use super::{Image, Request, explain, locate, symbols, variables};
use crate::code::module::Compiler;
use crate::error::{Error, Result};

/// A unit, with what this machine has to compile it.
struct Job<'a> {
    unit: Unit<'a>,
    /// Absent if the module asks for nvcc.
    nvrtc: Option<Result<&'static Nvrtc>>,
    toolkit_dirs: Vec<PathBuf>,
    shims: Vec<(&'static str, &'static str)>,
}

/// `path` is the file that `text` came from, if any.
pub(super) fn compile(request: &Request, text: &str, path: Option<&Path>) -> Result<Image> {
    explain::check_text(text)?;
    let unit = Unit::new(request, text, path);
    let wants_nvrtc = unit.settings.compiler != Some(Compiler::Nvcc);
    let nvrtc = wants_nvrtc.then(|| locate::nvrtc(request.capability, request.driver_major));
    let toolkit_dirs =
        nvrtc.iter().flatten().flat_map(|nvrtc| locate::include_dirs(&nvrtc.path)).collect::<Vec<_>>();
    let job = Job { unit, nvrtc, shims: shims::needed(&toolkit_dirs), toolkit_dirs };

    let found = job.scan();
    let entry =
        request.cache.zip(found.digest).map(|(folder, includes)| Entry::new(folder, job.key(includes)));
    // The entry also keeps the choice of a compiler. What nvcc made is good until another nvcc is found.
    let is_current = |origin: &Origin| {
        origin.nvcc.as_ref().is_none_or(|it| job.nvcc().ok().is_none_or(|now| now.identity() == *it))
    };
    let image = match entry.as_ref().and_then(Entry::load).filter(|(_, origin)| is_current(origin)) {
        Some((image, _)) => {
            tracing::debug!(kernel = request.entry, "found in the cache");
            image
        }
        None => {
            let (output, nvcc) = job.build(&found)?;
            let origin = Origin { nvcc: nvcc.map(Nvcc::identity), files: output.files.clone() };
            let image = image(request, output);
            // A header that was edited meanwhile would file the new code under the old key.
            if let Some(entry) = entry.filter(|_| job.scan().digest == found.digest) {
                entry.store(&image, &origin);
            }
            image
        }
    };
    Ok(Image { files: [image.files, found.user_files].concat(), ..image })
}

impl Job<'_> {
    fn scan(&self) -> Found {
        let Unit { path, headers, user_dirs, settings, .. } = &self.unit;
        let search = Search {
            home: folder_of(path),
            source: &self.unit.source(Checks::None),
            headers,
            pre_includes: &options::values(&settings.options, PRE_INCLUDE),
            user_dirs,
            toolkit_dirs: &self.toolkit_dirs,
        };
        search.run(|name| self.shims.iter().find(|shim| shim.0 == name).map(|shim| shim.1))
    }

    /// `includes` stands for every file that the source can include.
    fn key(&self, includes: [u8; 32]) -> [u8; 32] {
        let (unit, mut hasher) = (&self.unit, Hasher::default());
        let nvrtc = self.nvrtc.iter().flatten().next().map(|nvrtc| (nvrtc.version, nvrtc.len));
        let (capability, names) = (unit.request.capability, unit.names(Checks::All));
        hasher.field("cutask cache 2").field(unit.source(Checks::All)).field(includes).field(unit.defines());
        hasher
            .field(format!("{nvrtc:?} {capability:?} {names:?} {:?}", (&unit.user_dirs, &self.toolkit_dirs)));
        hasher.field(format!("{:?} {:?}", unit.settings.options, unit.settings.compiler));
        for (name, text) in &unit.headers {
            hasher.field(name).field(text);
        }
        hasher.field(DIALECTS[0].prelude("")).field(PREAMBLE).finish()
    }

    fn nvcc(&self) -> Result<&'static Nvcc> {
        locate::nvcc(self.unit.request.capability, self.unit.request.driver_major)
    }

    /// Also returns the nvcc that it took.
    fn build(&self, found: &Found) -> Result<(Output, Option<&'static Nvcc>)> {
        let unit = &self.unit;
        tracing::debug!(kernel = unit.request.entry, "compiling");
        let first = match self.nvrtc.clone() {
            None => None,
            Some(Err(missing)) => Some(missing),
            Some(Ok(nvrtc)) => {
                match self.try_nvrtc(&InProcess::new(
                    nvrtc,
                    unit,
                    (&self.toolkit_dirs, &self.shims),
                    found,
                ))? {
                    Ok(output) => return Ok((output, None)),
                    Err(refusal) => Some(refusal),
                }
            }
        };
        let nvcc = match first {
            Some(error) if unit.settings.compiler == Some(Compiler::Nvrtc) => return Err(error),
            _ => self.nvcc(),
        };
        let with_nvcc = |nvcc: &'static Nvcc| match nvcc.compile(unit, Checks::All)? {
            Outcome::Built(output) => Ok((output, Some(nvcc))),
            Outcome::Rejected { log } => {
                let name = format!("nvcc {}", nvcc.version);
                Err(explain::failure(unit, &name, &log, nvcc.compile(unit, Checks::None)?))
            }
        };
        nvcc.and_then(with_nvcc).map_err(|second| explain::both(first, second))
    }

    /// The inner error is one that nvcc might not have.
    fn try_nvrtc(&self, compiler: &InProcess) -> Result<Result<Output, Error>> {
        let mut logs = Vec::new();
        for dialect in DIALECTS {
            match compiler.compile(dialect, Checks::All)? {
                Outcome::Built(output) => return Ok(Ok(output)),
                Outcome::Rejected { log } => logs.push((dialect, log)),
            }
        }
        // The dialect that the source was written for comes furthest. One that lacks a header stops at its first error.
        let distance = |log: &str| {
            (log.contains("catastrophic error"), !explain::is_past_source(log), explain::errors(log).count())
        };
        let (dialect, log) =
            logs.into_iter().min_by_key(|(_, log)| distance(log)).unwrap_or((DIALECTS[0], String::new()));
        let (major, minor) = compiler.nvrtc.version;
        let name = format!("NVRTC {major}.{minor}");
        let alone = compiler.compile(dialect, Checks::None)?;
        // A kernel that is not found can be one that only nvcc is shown, but a mismatch is one under both.
        let is_mismatch = explain::is_past_source(&log) && matches!(alone, Outcome::Built(_));
        let error = explain::failure(&self.unit, &name, &log, alone);
        if is_mismatch {
            return Err(error);
        }
        Ok(Err(explain::with_advice(error, &log, compiler.nvrtc, &self.toolkit_dirs)))
    }
}

fn image(request: &Request, Output { image, ptx, names, files }: Output) -> Image {
    let mut names = names.into_iter();
    let entry = names.next().unwrap_or_default();
    let symbols = Vec::from_iter(names.take(symbols(request.params).count()));
    let variables = variables::used_by(&ptx, &entry, &symbols);
    Image { bytes: image, entry, symbols, checked: true, variables, files }
}
