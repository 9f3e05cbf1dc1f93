//! Compiles CUDA C++, through the cache, and explains a failure.

use std::path::{Path, PathBuf};

use super::assertion::Assertion;
use super::cache::Entry;
use super::includes::{Search, folder_of};
use super::nvrtc::{Input, Nvrtc, Outcome, Output};
use super::{Image, Request, compile_error, locate, shims, symbols};
use crate::error::{Error, ErrorKind, Result};

/// The file that NVRTC blames for an error in a name expression.
pub(super) const NAME_MAP: &str = "__nv_name_map";

/// The header that holds the module's macros. With `-D` they would also apply to NVRTC's built-in
/// header, which a name as common as `T` breaks.
const DEFINES: &str = "cutask-defines.h";

/// `path` is the file that `text` came from, if any.
pub(super) fn compile(request: &Request, text: &str, path: Option<&Path>) -> Result<Image> {
    let nvrtc = locate::nvrtc(request.capability, request.driver_major)?;
    let settings = request.module.settings();
    let text = text.trim_start_matches('\u{feff}');
    let toolkit_dirs = locate::include_dirs(&nvrtc.path);
    let mut user_dirs: Vec<_> = path.map(|path| folder_of(path).to_owned()).into_iter().collect();
    user_dirs.extend_from_slice(&settings.include_dirs);
    let options = options(request, &user_dirs, &toolkit_dirs)?;
    user_dirs.extend(values(&settings.options, "-I", "--include-path").into_iter().map(PathBuf::from));

    let path = path.unwrap_or(Path::new("kernel.cu"));
    let defines: String = settings.defines.iter().map(|(name, value)| define(name, value)).collect();
    let mut own = vec![(DEFINES, &*defines)];
    own.extend(settings.headers.iter().map(|(name, text)| (&**name, &**text)));
    let shims = shims::needed(&toolkit_dirs);
    let search = Search {
        home: folder_of(path),
        source: text,
        headers: &own,
        pre_includes: &values(&settings.options, "-include", "--pre-include"),
        user_dirs: &user_dirs,
        toolkit_dirs: &toolkit_dirs,
    };
    let scan = || search.run(|name| shims.iter().find(|shim| shim.0 == name).map(|shim| shim.1));
    let found = scan();
    // A header in memory hides every file of its name, even one beside the file that includes it.
    // So a shim whose name is in use, by the user or by CCCL 2, takes its turn in the search path.
    let (displaced, in_memory): (Vec<_>, Vec<_>) = (shims.iter().copied())
        .filter(|shim| own.iter().all(|header| header.0 != shim.0))
        .partition(|shim| found.on_disk.contains(shim.0));
    let headers = [&own[..], &in_memory].concat();

    let assertion = Assertion::new(request.entry, request.params);
    let variables = symbols(request.params).map(|name| format!("&{name}"));
    let names: Vec<_> = std::iter::once(request.entry.to_owned()).chain(variables).collect();
    let input = Input {
        file: &path.to_string_lossy(),
        // The empty line ends a trailing backslash.
        source: &format!("{text}\n\n{}", assertion.code()),
        headers: &headers,
        options: &options,
        names: &names,
    };

    let entry =
        request.cache.zip(found.digest).map(|(folder, digest)| Entry::new(folder, nvrtc, input, digest));
    if let Some(output) = entry.as_ref().and_then(Entry::load) {
        tracing::debug!(kernel = request.entry, "found in the cache");
        return Ok(image(output));
    }
    tracing::debug!(kernel = request.entry, nvrtc = ?nvrtc.path, cached = entry.is_some(), "compiling");
    let shim_dir = shims::write(&displaced);
    let mut options = options.clone();
    if let Some(dir) = &shim_dir {
        options.insert(options.len() - toolkit_dirs.len(), include(dir.path())?);
    }
    let input = Input { options: &options, ..input };
    match nvrtc.compile(input)? {
        Outcome::Built(output) => {
            // A header that was edited meanwhile would file the new code under the old key.
            if let Some(entry) = entry.filter(|_| scan().digest == found.digest) {
                entry.store(&output);
            }
            Ok(image(output))
        }
        // The source alone tells its own errors from the assertion's, and gives a clean log.
        Outcome::Rejected { log } => {
            Err(match nvrtc.compile(Input { source: text, names: &names[..1], ..input })? {
                Outcome::Built(_) => assertion.explain(&log),
                Outcome::Rejected { log } => rejection(request, nvrtc, &log),
            })
        }
    }
}

fn define(name: &str, value: &str) -> String {
    format!("#define {name} {value}").replace(['\r', '\n'], " ") + "\n\n"
}

fn image(Output { image, names }: Output) -> Image {
    let mut names = names.into_iter();
    Image { bytes: image, entry: names.next().unwrap_or_default(), symbols: names.collect(), checked: true }
}

/// NVRTC's options, which end with one for each of `toolkit_dirs`.
fn options(request: &Request, user_dirs: &[PathBuf], toolkit_dirs: &[PathBuf]) -> Result<Vec<String>> {
    let settings = request.module.settings();
    let (major, minor) = request.capability;
    let defaults = [
        ("-arch", "--gpu-architecture", format!("=sm_{major}{minor}")),
        ("-std", "--std", "=c++17".to_owned()),
        // These two let through what nvcc takes: helpers with no execution space, and `__int128`.
        ("-default-device", "--device-as-default-execution-space", String::new()),
        ("-device-int128", "--device-int128", String::new()),
    ];
    let mut options: Vec<_> = (defaults.into_iter())
        .filter(|(short, long, _)| values(&settings.options, short, long).is_empty())
        .map(|(_, long, value)| format!("{long}{value}"))
        .collect();
    for dir in user_dirs {
        options.push(include(dir)?);
    }
    options.push(format!("--pre-include={DEFINES}"));
    options.extend_from_slice(&settings.options);
    for dir in toolkit_dirs {
        options.push(include(dir)?);
    }
    Ok(options)
}

fn include(dir: &Path) -> Result<String> {
    match dir.to_str() {
        Some(dir) => Ok(format!("--include-path={dir}")),
        None => Err(Error::invalid(format!("the include path {} is not UTF-8", dir.display()))),
    }
}

/// The value of each use of an option, whether it follows `=`, a space, nothing, or stands alone.
fn values<'a>(options: &'a [String], short: &str, long: &str) -> Vec<&'a str> {
    let value = |(index, option): (usize, &'a String)| {
        let option = option.trim();
        let rest = option.strip_prefix(long).or_else(|| option.strip_prefix(short))?;
        Some(match rest.trim_start_matches(['=', ' ']) {
            "" => options.get(index + 1).map_or("", |next| next.trim()),
            value => value,
        })
    };
    options.iter().enumerate().filter_map(value).collect()
}

/// The error for a source that fails without the assertion.
fn rejection(request: &Request, nvrtc: &Nvrtc, log: &str) -> Error {
    let Request { entry, capability, .. } = *request;
    let first = log.lines().find(|line| line.contains("error: ") || line.contains("): error #"));
    if let Some((_, why)) =
        first.filter(|line| line.starts_with(NAME_MAP)).and_then(|line| line.split_once("error: "))
    {
        let message = format!(
            "the source has no kernel `{entry}` ({why}); name one `__global__` function that is not \
             overloaded, with its namespace and template arguments, such as `ns::scale<float, 4>`"
        );
        return Error::new(ErrorKind::Signature, message);
    }
    let (major, minor) = nvrtc.version;
    let hint = if !nvrtc.supports(capability) {
        format!(
            "\nThis NVRTC cannot compile for sm_{}{}: set CUTASK_NVRTC to one that can.",
            capability.0, capability.1
        )
    } else if log.contains("open source file") {
        format!(
            "\nAdd the header's folder with `Module::include_dir`. CUDA's own headers are found if they are \
             installed beside {}. Host headers cannot be used.",
            nvrtc.path.display()
        )
    } else {
        String::new()
    };
    compile_error(format!("kernel `{entry}` did not compile with NVRTC {major}.{minor}:\n{log}{hint}"))
}
