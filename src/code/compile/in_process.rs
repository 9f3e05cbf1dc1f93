//! Compiles a unit with NVRTC.

use std::io;
use std::path::{Path, PathBuf};

use super::includes::{Found, folder_of};
use super::nvrtc::{Input, Nvrtc};
use super::options::{self, ARCHITECTURE, STANDARD};
use super::scratch::{Scratch, stays_inside};
use super::shims::{ASSERT, Dialect};
use super::unit::{Checks, Outcome, PREAMBLE, Unit};
use crate::error::{Error, Result};

const PRELUDE: &str = "cutask-prelude.h";

/// What a kernel that launches kernels calls. Only nvcc's linker supplies it.
const DEVICE_RUNTIME: &str = "__cudaCDP";
pub(super) const NEEDS_LINKING: &str = "error: the source uses the device runtime, which has to be linked in";

/// A unit with its headers laid out for NVRTC.
pub(super) struct InProcess<'a> {
    pub nvrtc: &'a Nvrtc,
    unit: &'a Unit<'a>,
    toolkit_dirs: &'a [PathBuf],
    /// They hide every file of their names, even one beside the file that includes it.
    headers: Vec<(&'a str, String)>,
    file: PathBuf,
    /// Searched ahead of the user's folders, and after them.
    copies: Vec<PathBuf>,
    shim_dir: Option<PathBuf>,
    _scratch: Option<Scratch>,
}

impl<'a> InProcess<'a> {
    pub fn new(
        nvrtc: &'a Nvrtc,
        unit: &'a Unit<'a>,
        (toolkit_dirs, shims): (&'a [PathBuf], &[(&'static str, &'static str)]),
        found: &Found,
    ) -> Self {
        // A shim whose name is in use, by the user or by CCCL 2, takes its turn in the search path.
        let (displaced, in_memory): (Vec<_>, Vec<_>) = (shims.iter().copied())
            .filter(|shim| unit.headers.iter().all(|header| header.0 != shim.0))
            .partition(|shim| found.on_disk.contains(shim.0));
        let headers =
            unit.headers.iter().chain(&in_memory).map(|&(name, text)| (name, text.to_owned())).collect();
        let (file, copies, shim_dir, _scratch) = (unit.path.to_owned(), Vec::new(), None, None);
        let mut it = Self { nvrtc, unit, toolkit_dirs, headers, file, copies, shim_dir, _scratch };
        // The files may go unused, so this is no error.
        let _ =
            it.write(&displaced, found).inspect_err(|error| tracing::warn!(%error, "cannot write headers"));
        it
    }

    fn write(&mut self, displaced: &[(&str, &str)], found: &Found) -> io::Result<()> {
        let Unit { headers, user_dirs, path, .. } = self.unit;
        let nested = headers.iter().any(|header| header.0.contains('/'));
        if displaced.is_empty() && !nested && !found.has_bom {
            return Ok(());
        }
        let scratch = self._scratch.insert(Scratch::new()?);
        self.shim_dir = Some(scratch.write_headers("shims", displaced)?);
        // Only from a file does NVRTC find the header beside it.
        if nested {
            let folder = scratch.write_headers("headers", headers)?;
            for (name, text) in
                self.headers[..headers.len()].iter_mut().filter(|header| stays_inside(header.0))
            {
                *text = format!("#include \"{}\"\n", folder.join(*name).display());
            }
        }
        // NVRTC takes a byte order mark for a token.
        if found.has_bom {
            scratch.copy(&found.user_files)?;
            self.copies = user_dirs.iter().filter_map(|dir| scratch.copy_of(dir).ok()).collect();
            self.file = scratch.copy_of(folder_of(path))?.join(path.file_name().unwrap_or_default());
        }
        Ok(())
    }

    pub fn compile(&self, dialect: Dialect, checks: Checks) -> Result<Outcome> {
        let defines = self.unit.defines();
        let prelude = format!(
            "{}{PREAMBLE}{defines}#ifdef NDEBUG\n{ASSERT}#endif\n",
            dialect.prelude(self.unit.request.entry)
        );
        let integers = dialect.cccl_integers(self.toolkit_dirs);
        let mut headers = vec![(PRELUDE, &*prelude)];
        let (own, shims) = self.headers.split_at(self.unit.headers.len());
        let shims = shims.iter().filter(|shim| dialect.has(shim.0));
        headers.extend(own.iter().chain(shims).chain(&integers).map(|(name, text)| (*name, &**text)));
        let outcome = self.nvrtc.compile(Input {
            file: &self.file.to_string_lossy(),
            source: &self.unit.source(checks),
            headers: &headers,
            options: &self.options()?,
            names: &self.unit.names(checks),
        })?;
        let links = |line: &str| line.starts_with(".extern") && line.contains(DEVICE_RUNTIME);
        Ok(match outcome {
            Outcome::Built(output) if output.ptx.lines().any(links) => {
                Outcome::Rejected { log: NEEDS_LINKING.into() }
            }
            outcome => outcome,
        })
    }

    fn options(&self) -> Result<Vec<String>> {
        let Unit { settings, user_dirs, request, .. } = self.unit;
        let architecture = self.nvrtc.architectures.best(request.capability).unwrap_or_default();
        let defaults = [
            (ARCHITECTURE, format!("={architecture}")),
            (STANDARD, "=c++17".to_owned()),
            // These two let through what nvcc takes: helpers with no execution space, and `__int128`.
            (["-default-device", "--device-as-default-execution-space"], String::new()),
            (["-device-int128", "--device-int128"], String::new()),
        ];
        let mut all: Vec<_> = (defaults.into_iter())
            .filter(|(name, _)| options::values(&settings.options, *name).is_empty())
            .map(|([_, long], value)| format!("{long}{value}"))
            .collect();
        for dir in self.copies.iter().chain(user_dirs).chain(&self.shim_dir).chain(self.toolkit_dirs) {
            all.push(include(dir)?);
        }
        all.push(format!("--pre-include={PRELUDE}"));
        all.extend_from_slice(&settings.options);
        Ok(all)
    }
}

fn include(dir: &Path) -> Result<String> {
    match dir.to_str() {
        Some(dir) => Ok(format!("--include-path={dir}")),
        None => Err(Error::invalid(format!("the include path {} is not UTF-8", dir.display()))),
    }
}
