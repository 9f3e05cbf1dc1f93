//! Compiles a unit with nvcc, which also takes host code.
//!
//! nvcc hands its arguments to a shell. So it runs in a folder of its own, where links and generated text stand for the
//! user's paths and macros, and the remaining options have to be plain words.

use std::os::unix::fs::symlink;
use std::path::{Path, PathBuf};
use std::process::{Command, Stdio};
use std::{fs, io};

use super::explain::{errors, name_error};
use super::includes::folder_of;
use super::options::{self, ARCHITECTURE, Architectures, DEFINE, INCLUDE_DIR, PRE_INCLUDE, STANDARD};
use super::scratch::Scratch;
use super::unit::{self, Checks, Outcome, Output, PREAMBLE, Unit};
use super::{compile_error, ptx};
use crate::error::{Error, ErrorKind, Result};

/// The variables whose initialisers give away linker names.
const NAME: &str = "__cutask_name_";
/// The file that is blamed for an error in one of them.
pub(super) const NAMES: &str = "cutask-names";
pub(super) const NOT_PORTABLE: &str =
    "error: code that needs `-rdc` cannot be PTX; use an nvcc that knows this GPU, and no `-arch=compute_…`";
const SOURCE: &str = "source/cutask.cu";
/// The links to the user's folders, and to the source's own.
const LINK: &str = "cutask-include-";
const HOME: &str = "cutask-home";

/// NVRTC's options that nvcc lacks, and does not need.
const IGNORED: [&str; 8] = [
    "default-device",
    "device-as-default",
    "device-int128",
    "device-float128",
    "builtin-",
    "minimal",
    "no-source-",
    "pch",
];
/// They change what nvcc does.
const VARIABLES: [&str; 5] =
    ["NVCC_PREPEND_FLAGS", "NVCC_APPEND_FLAGS", "NVCC_CCBIN", "CPATH", "CPLUS_INCLUDE_PATH"];

pub(super) struct Nvcc {
    program: PathBuf,
    /// Such as `13.0.88`.
    pub version: String,
    pub architectures: Architectures,
}

/// A step that has failed, with its log.
type Step<T> = Result<T, String>;

impl Nvcc {
    /// Takes a path, or a bare name for `PATH`. The error says why not.
    pub fn load(program: &Path) -> Result<Self, String> {
        let ask = |question| run(Command::new(program).arg(question));
        let version = ask("--version")?;
        let version = version.split_once(", V").and_then(|(_, rest)| rest.split_whitespace().next());
        let version = version.ok_or("it does not report its version")?.to_owned();
        let known = ask("--list-gpu-arch")?;
        let known = known.lines().filter_map(|line| line.strip_prefix("compute_")?.parse().ok());
        Ok(Self { program: program.to_owned(), version, architectures: Architectures(known.collect()) })
    }

    pub fn major(&self) -> u32 {
        self.version.split('.').next().and_then(|major| major.parse().ok()).unwrap_or(0)
    }

    /// What else than its input its output depends on.
    pub fn identity(&self) -> String {
        format!("{} {:?} {:?}", self.version, self.program, VARIABLES.map(std::env::var_os))
    }

    pub fn compile(&self, unit: &Unit, checks: Checks) -> Result<Outcome> {
        let blames_name = |outcome: &Outcome| matches!(outcome, Outcome::Rejected { log } if errors(log).next().and_then(name_error).is_some());
        let (source, names) = (unit.source(checks), unit.names(checks));
        let outcome = self.attempt(unit, &source, &names)?;
        if checks == Checks::None && blames_name(&outcome) {
            // The names follow the source, so they are also blamed for a brace that it leaves open.
            return self
                .attempt(unit, &source, &[])
                .map(|bare| if blames_name(&bare) { outcome } else { bare });
        }
        Ok(outcome)
    }

    fn attempt(&self, unit: &Unit, source: &str, names: &[String]) -> Result<Outcome> {
        let (options, prelude) = self.options(unit)?;
        let scratch = lay_out(unit, &prelude, source, names).map_err(|error| {
            Error::new(ErrorKind::Unavailable, format!("cannot write nvcc's files: {error}; set TMPDIR"))
        })?;
        let mut job = Job { nvcc: self, folder: scratch.path(), options, links: false };
        job.links = job.options.iter().any(|it| it.starts_with("-rdc") || it.starts_with("--relocatable-"));
        let mut built = job.build(unit);
        let needs_linking =
            |log: &String| log.contains("separate compilation") || log.contains("Unresolved extern");
        if !job.links && built.as_ref().is_err_and(needs_linking) {
            job.links = true;
            job.options.push("-rdc=true".to_owned());
            built = job.build(unit);
        }
        match built {
            Ok(output) => Ok(Outcome::Built(output)),
            Err(log) if log.contains("host compiler") && !log.contains("): error") => {
                Err(no_host_compiler(&log))
            }
            Err(log) => {
                let links =
                    unit.user_dirs.iter().enumerate().map(|(at, dir)| (format!("{LINK}{at}/"), dir.join("")));
                let others =
                    [(format!("{HOME}/"), folder_of(unit.path).join("")), (SOURCE.into(), unit.path.into())];
                let restore = |log: String, (ours, theirs): (String, PathBuf)| {
                    log.replace(&ours, &theirs.to_string_lossy())
                };
                Ok(Outcome::Rejected { log: links.chain(others).fold(log, restore) })
            }
        }
    }

    /// Also returns the text that stands for some of the user's options.
    fn options(&self, unit: &Unit) -> Result<(Vec<String>, String)> {
        let given = &unit.settings.options;
        let (_, rest) = options::split(given.iter().map(String::as_str), INCLUDE_DIR);
        let (defines, rest) = options::split(rest, DEFINE);
        let (includes, rest) = options::split(rest, PRE_INCLUDE);
        let defines = defines.iter().map(|it| it.split_once('=').unwrap_or((it, "1")));
        let includes = includes.iter().map(|name| {
            let path = Path::new(name).canonicalize().unwrap_or_else(|_| name.into());
            format!("#include \"{}\"\n", path.display())
        });
        let prelude =
            defines.map(|(name, value)| unit::define(name, value)).chain([unit.defines()]).chain(includes);

        let mut all =
            ["--expt-relaxed-constexpr", "--extended-lambda", "-Iheaders"].map(String::from).to_vec();
        // A header beside the source must not hide one of the system's, which it would with `-I`.
        all.push(format!("-Xcompiler=-iquote,headers,-iquote,{HOME}"));
        all.extend(unit.is_file.then(|| format!("-Xcompiler=-idirafter,{HOME}")));
        all.extend((usize::from(unit.is_file)..unit.user_dirs.len()).map(|at| format!("-I{LINK}{at}")));
        let architecture = self.architectures.best(unit.request.capability).unwrap_or_default();
        for (name @ [short, _], value) in [(ARCHITECTURE, &*architecture), (STANDARD, "c++17")] {
            all.extend(options::values(given, name).is_empty().then(|| format!("{short}={value}")));
        }
        let is_ignored =
            |option: &&str| IGNORED.iter().any(|it| option.trim_start_matches('-').starts_with(it));
        for word in rest.into_iter().filter(|it| !is_ignored(it)).flat_map(str::split_whitespace) {
            if !word.chars().all(|c| c.is_ascii_alphanumeric() || "-_=+.,:/@".contains(c)) {
                return Err(compile_error(format!(
                    "nvcc would give the option {word:?} to a shell; use only letters, digits and `-_=+.,:/@`"
                )));
            }
            all.push(word.to_owned());
        }
        Ok((all, prelude.collect()))
    }
}

fn lay_out(unit: &Unit, prelude: &str, source: &str, names: &[String]) -> io::Result<Scratch> {
    let scratch = Scratch::new()?;
    scratch.write_headers("headers", &unit.headers)?;
    for (at, dir) in unit.user_dirs.iter().enumerate() {
        symlink(std::path::absolute(Path::new(".").join(dir))?, scratch.path().join(format!("{LINK}{at}")))?;
    }
    symlink(std::path::absolute(folder_of(unit.path))?, scratch.path().join(HOME))?;
    let names = names.iter().enumerate();
    let names: String = names
        .map(|(at, name)| {
            format!("__device__ const volatile void* {NAME}{at} = (const volatile void*){name};\n")
        })
        .collect();
    let line = if names.is_empty() { String::new() } else { unit::line(NAMES) };
    // nvcc has included assert.h before any macro was defined.
    let text =
        format!("{PREAMBLE}{prelude}#ifdef NDEBUG\n#include <assert.h>\n#endif\n{source}\n\n{line}{names}");
    // Alone in its folder, which is searched first.
    fs::create_dir(scratch.path().join("source"))?;
    fs::write(scratch.path().join(SOURCE), text).map(|()| scratch)
}

struct Job<'a> {
    nvcc: &'a Nvcc,
    folder: &'a Path,
    options: Vec<String>,
    /// The code is relocatable, and is linked with the device runtime.
    links: bool,
}

impl Job<'_> {
    fn build(&self, unit: &Unit) -> Step<Output> {
        self.step(&["-ptx", "-MD", "-MF", "files", SOURCE, "-o", "named.ptx"])?;
        let (names, ptx) = take_names(&String::from_utf8_lossy(&self.read("named.ptx")?))?;
        if ptx::parameter_sizes(&ptx, &names[0]).is_err() {
            return Err(format!("{NAMES}(1): error: `{}` is no `__global__` function", unit.request.entry));
        }
        let is_virtual =
            options::values(&self.options, ARCHITECTURE).iter().any(|it| it.starts_with("compute_"));
        if is_virtual && self.links {
            return Err(NOT_PORTABLE.to_owned());
        }
        let image = if is_virtual {
            [ptx.as_bytes(), b"\0"].concat()
        } else {
            fs::write(self.folder.join("cutask.ptx"), &ptx).map_err(|error| error.to_string())?;
            self.step(&["-cubin", "cutask.ptx", "-o", "cutask.cubin"])?;
            if self.links { self.link()? } else { self.read("cutask.cubin")? }
        };
        Ok(Output { image, ptx, names, files: self.files()? })
    }

    fn link(&self) -> Step<Vec<u8>> {
        // PyPI's nvcc looks for its libraries only in `lib64`, which it lacks.
        let root = self.nvcc.program.ancestors().nth(2).unwrap_or(Path::new("/"));
        let _ = symlink(root.join("lib"), self.folder.join("lib"));
        self.step(&["-dlink", "-cubin", "-Llib", "-lcudadevrt", "cutask.cubin", "-o", "linked.cubin"])?;
        self.read("linked.cubin")
    }

    /// What the preprocessor has read, from its rule for `make`.
    fn files(&self) -> Step<Vec<PathBuf>> {
        let rule = String::from_utf8_lossy(&self.read("files")?).replace("\\ ", "\0");
        let files = rule
            .split_whitespace()
            .filter_map(|it| self.folder.join(it.replace('\0', " ")).canonicalize().ok());
        let own = self.folder.canonicalize().map_err(|error| error.to_string())?;
        Ok(files.filter(|file| !file.starts_with(&own)).collect())
    }

    fn step(&self, arguments: &[&str]) -> Step<String> {
        run(Command::new(&self.nvcc.program)
            .args(&self.options)
            .args(arguments)
            .current_dir(self.folder)
            .env("TMPDIR", "."))
    }

    fn read(&self, name: &str) -> Step<Vec<u8>> {
        fs::read(self.folder.join(name))
            .map_err(|error| format!("error: with these options nvcc makes no {name}: {error}"))
    }
}

/// The linker names that the variables of [`NAME`] hold, and the PTX without those.
fn take_names(ptx: &str) -> Step<(Vec<String>, String)> {
    // Names with internal linkage have a hash of the temporary folder, and have to be the same for each kernel.
    let hash = ptx.find("_9_cutask_cu_").and_then(|end| ptx.get(end.checked_sub(8)?..end + 3));
    let ptx = hash.map_or_else(|| ptx.to_owned(), |hash| ptx.replace(hash, "00000000_9_"));
    let name = |line: &str| {
        let (index, value) = line.split_once(NAME)?.1.split_once(" = ")?;
        let value = value.trim_start_matches("generic(").trim_end_matches([')', ';']);
        Some((index.parse::<usize>().ok()?, value.to_owned()))
    };
    let mut names = Vec::from_iter(ptx.lines().filter_map(name));
    names.sort();
    if names.is_empty() {
        return Err(format!("{NAMES}(1): error: it has no address on the device"));
    }
    // Debugging information refers to the variables, so they stay, with no value.
    let cleared = |line: &str| {
        name(line).and(line.split_once(" = ")).map_or(format!("{line}\n"), |it| format!("{};\n", it.0))
    };
    Ok((names.into_iter().map(|(_, name)| name).collect(), ptx.lines().map(cleared).collect()))
}

/// Returns all that the program prints. Blocks, but does not hold up the process's exit.
fn run(command: &mut Command) -> Step<String> {
    let output = crate::exit::unguarded(|| command.stdin(Stdio::null()).output())
        .map_err(|error| format!("{}: cannot open it: {error}", command.get_program().display()))?;
    let text = String::from_utf8_lossy(&[output.stderr, output.stdout].concat()).trim_end().to_owned();
    if output.status.success() { Ok(text) } else { Err(text) }
}

fn no_host_compiler(log: &str) -> Error {
    let message = format!(
        "nvcc needs a host C++ compiler, and found none that works. Install one with `apt install g++` or \
         `conda install -c conda-forge cxx-compiler`, or name one in NVCC_CCBIN. nvcc said:\n{log}"
    );
    Error::new(ErrorKind::Unavailable, message)
}
