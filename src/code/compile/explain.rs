//! Errors for CUDA C++ that does not compile, which lead to the fix.

use std::path::{Path, PathBuf};

use super::in_process::NEEDS_LINKING;
use super::nvcc::NAMES;
use super::nvrtc::Nvrtc;
use super::unit::{Outcome, Unit};
use super::{assertion, compile_error};
use crate::error::{Error, ErrorKind, Result};

/// The file that NVRTC blames for an error in a name expression.
const NAME_MAP: &str = "__nv_name_map";

/// Refuses what is plainly no source code.
pub(super) fn check_text(text: &str) -> Result<()> {
    let line = text.trim();
    let is_path = !line.contains(['\n', '{', ';', '#', '\0']) && !line.starts_with("//") && line.len() < 4096;
    if is_path
        && Path::new(line).extension().is_some_and(|it| it.to_string_lossy().starts_with(char::is_alphabetic))
    {
        return Err(compile_error(format!(
            "{line:?} is a path, where the code itself was expected; use `Module::file({line:?})`, or `include_str!`"
        )));
    }
    if text.contains('\0') {
        return Err(compile_error(
            "the text contains a NUL byte; save it as UTF-8 and not UTF-16, or give a cubin or fatbin to `Module::binary`",
        ));
    }
    Ok(())
}

pub(super) fn errors(log: &str) -> impl Iterator<Item = &str> {
    log.lines().filter(|line| line.contains("error: ") || line.contains("): error #"))
}

/// What is wrong with a name, if the line is about one.
pub(super) fn name_error(line: &str) -> Option<&str> {
    line.split_once("error: ")
        .filter(|(file, _)| file.starts_with(NAME_MAP) || file.starts_with(NAMES))
        .map(|it| it.1)
}

/// Whether the first error is in what cutask has added to the source.
pub(super) fn is_past_source(log: &str) -> bool {
    errors(log).next().is_some_and(|line| name_error(line).is_some() || assertion::is_blamed(line))
}

/// `log` is that with all checks. The source `alone` tells its own errors from theirs, and gives a clean log.
pub(super) fn failure(unit: &Unit, compiler: &str, log: &str, alone: Outcome) -> Error {
    let Outcome::Rejected { log } = alone else { return unit.assertion.explain(log) };
    let entry = unit.request.entry;
    if let Some(why) = errors(&log).next().and_then(name_error) {
        let others: String = unit.settings.instances.iter().map(|name| format!(" or `{name}`")).collect();
        let message = format!(
            "the source has no kernel `{entry}`{others} ({why}); name one `__global__` function that is not \
             overloaded, with its namespace and template arguments, such as `ns::scale<float, 4>`"
        );
        return Error::new(ErrorKind::Signature, message);
    }
    let hint = if log.contains("open source file") || log.contains("No such file") {
        "\nIf the header is your own, add its folder with `Module::include_dir`."
    } else if log.contains("Undefined reference") || log.contains("Cannot take address of function") {
        "\nA module is one file. Make one that includes all the `.cu` files that the kernel needs."
    } else if log.contains(".version") {
        "\nIf the text is PTX, give it to `Module::ptx`."
    } else {
        ""
    };
    compile_error(format!("kernel `{entry}` did not compile with {compiler}:\n{log}{hint}"))
}

/// Adds what NVRTC cannot do, where its log shows that.
pub(super) fn with_advice(error: Error, log: &str, nvrtc: &Nvrtc, toolkit_dirs: &[PathBuf]) -> Error {
    let advice = if log == NEEDS_LINKING || log.contains("device-side kernel launch") {
        "A launch with `<<<…>>>` needs nvcc, both in host code and as dynamic parallelism. Host code is never run: \
         launch from Rust, with `Flow::launch` and a `Grid`."
            .to_owned()
    } else if log.contains("/cub/") && has_old_cub(toolkit_dirs) {
        "Under NVRTC, CUB needs the headers of CUDA 12.5 or later.".to_owned()
    } else if log.contains("open source file") {
        format!(
            "NVRTC finds CUDA's own headers if they are installed beside {}. Host headers need nvcc.",
            nvrtc.path.display()
        )
    } else {
        return error;
    };
    compile_error(format!("{error}\n{advice}"))
}

/// CUB supports NVRTC from 2.4.
fn has_old_cub(toolkit_dirs: &[PathBuf]) -> bool {
    let header =
        toolkit_dirs.iter().find_map(|dir| std::fs::read_to_string(dir.join("cub/version.cuh")).ok());
    let version =
        |text: String| text.split_once("#define CUB_VERSION ")?.1.split_whitespace().next()?.parse().ok();
    header.and_then(version).is_some_and(|version: u32| version < 200_400)
}

/// One error for the failures of NVRTC, if it was wanted, and of nvcc.
pub(super) fn both(nvrtc: Option<Error>, nvcc: Error) -> Error {
    match nvrtc {
        Some(nvrtc) if nvrtc.kind() == ErrorKind::Signature && nvcc.kind() != ErrorKind::Signature => nvrtc,
        Some(nvrtc) if nvcc.kind() == ErrorKind::Unavailable => {
            Error::new(nvrtc.kind(), format!("{nvrtc}\nnvcc could not be tried instead: {nvcc}"))
        }
        // nvcc knows more, so its errors are the real ones, unless the source was written for NVRTC.
        Some(nvrtc) if nvcc.kind() == ErrorKind::Compile => {
            compile_error(format!("{nvcc}\nBefore that, {nvrtc}"))
        }
        _ => nvcc,
    }
}
