//! A loaded NVRTC library.

use std::ffi::{CStr, CString, OsStr, c_char, c_int, c_void};
use std::os::unix::ffi::OsStrExt;
use std::path::{Path, PathBuf};
use std::ptr;

use super::compile_error;
use super::options::Architectures;
pub(super) use super::unit::Outcome;
use super::unit::Output;
use crate::error::{Error, ErrorKind, Result};
use crate::nvidia::{copy_string, functions, open};

type Handle = *mut c_void;
type Strings = *const *const c_char;
type GetSize = unsafe extern "C" fn(Handle, *mut usize) -> c_int;
type GetBytes = unsafe extern "C" fn(Handle, *mut u8) -> c_int;

const OUT_OF_MEMORY: c_int = 1;

functions! {
    // SAFETY: the types are those of `nvrtc.h`.
    unsafe struct Api {
        version = nvrtcVersion(*mut c_int, *mut c_int) -> c_int;
        error_string = nvrtcGetErrorString(c_int) -> *const c_char;
        arch_count = nvrtcGetNumSupportedArchs(*mut c_int) -> c_int;
        archs = nvrtcGetSupportedArchs(*mut c_int) -> c_int;
        create = nvrtcCreateProgram(*mut Handle, *const c_char, *const c_char, c_int, Strings, Strings) -> c_int;
        destroy = nvrtcDestroyProgram(*mut Handle) -> c_int;
        add_name = nvrtcAddNameExpression(Handle, *const c_char) -> c_int;
        compile = nvrtcCompileProgram(Handle, c_int, Strings) -> c_int;
        lowered_name = nvrtcGetLoweredName(Handle, *const c_char, *mut *const c_char) -> c_int;
        log_size = nvrtcGetProgramLogSize(Handle, *mut usize) -> c_int;
        log = nvrtcGetProgramLog(Handle, *mut u8) -> c_int;
        cubin_size = nvrtcGetCUBINSize(Handle, *mut usize) -> c_int;
        cubin = nvrtcGetCUBIN(Handle, *mut u8) -> c_int;
        ptx_size = nvrtcGetPTXSize(Handle, *mut usize) -> c_int;
        ptx = nvrtcGetPTX(Handle, *mut u8) -> c_int;
    }
}

pub(super) struct Nvrtc {
    api: Api,
    pub version: (u32, u32),
    /// The library's file, with links resolved.
    pub path: PathBuf,
    /// The file's length, which tells apart patch releases that report the same version.
    pub len: u64,
    pub architectures: Architectures,
}

/// Everything that one compilation is given.
#[derive(Clone, Copy)]
pub(super) struct Input<'a> {
    pub file: &'a str,
    pub source: &'a str,
    /// Names and texts. They hide files of the same name.
    pub headers: &'a [(&'a str, &'a str)],
    pub options: &'a [String],
    /// C++ expressions whose linker names are wanted.
    pub names: &'a [String],
}

impl Nvrtc {
    /// Loads a path, or a bare name through the system's loader. The error says why not.
    pub fn load(file: &Path) -> Result<Self, String> {
        let api = Api::load(file)?;
        let (mut major, mut minor, mut count) = (0, 0, 0);
        // SAFETY: each pointer is to a live integer.
        if unsafe { (api.version)(&mut major, &mut minor) != 0 || (api.arch_count)(&mut count) != 0 } {
            return Err("it does not report its version".to_owned());
        }
        let mut architectures = vec![0; count.try_into().unwrap_or(0)];
        // SAFETY: the buffer has the length that the library asked for.
        unsafe { (api.archs)(architectures.as_mut_ptr()) };

        let found = file_of(api.version as *const c_void).unwrap_or_else(|| file.to_owned());
        let path = found.canonicalize().unwrap_or(found);
        // NVRTC opens this by its bare name, which works off the loader's paths only if it is
        // already loaded. If it is nowhere, the compiler's log says so.
        let _ = open(&path.with_file_name(format!("libnvrtc-builtins.so.{major}.{minor}")));
        let len = path.metadata().map_or(0, |metadata| metadata.len());
        let architectures = Architectures(architectures.into_iter().map(c_int::unsigned_abs).collect());
        Ok(Self { api, version: (major.unsigned_abs(), minor.unsigned_abs()), path, len, architectures })
    }

    pub fn compile(&self, input: Input<'_>) -> Result<Outcome> {
        let api = &self.api;
        let options = StringArray::new("an option", input.options.iter().map(String::as_str))?;
        let names = StringArray::new("a name", input.names.iter().map(String::as_str))?;
        let program = Program::new(self, input)?;
        for &name in &names.pointers {
            // SAFETY: the program is live and not yet compiled, and the name is a C string.
            self.check(unsafe { (api.add_name)(program.handle, name) })?;
        }
        // SAFETY: the program is live, and the array holds that many C strings.
        let status = unsafe { (api.compile)(program.handle, options.count, options.pointers.as_ptr()) };
        // A compile can register more exit handlers, which would run ahead of ours and pull NVRTC from under the next.
        crate::exit::arm();
        let log = program.read(api.log_size, api.log)?;
        let log = String::from_utf8_lossy(&log).trim_end_matches(['\0', '\n']).to_owned();
        if status == OUT_OF_MEMORY || log.is_empty() {
            self.check(status)?;
        }
        if status != 0 {
            return Ok(Outcome::Rejected { log });
        }
        if !log.is_empty() {
            tracing::debug!(file = input.file, "NVRTC warns:\n{log}");
        }

        let (cubin, ptx) = (program.read(api.cubin_size, api.cubin)?, program.read(api.ptx_size, api.ptx)?);
        let (text, image) =
            (String::from_utf8_lossy(&ptx).into_owned(), if cubin.is_empty() { ptx } else { cubin });
        if image.len() <= 1 {
            return Err(compile_error("with these options NVRTC makes neither a cubin nor PTX"));
        }
        let names = names.strings.iter().map(|name| program.linker_name(name)).collect::<Result<_>>()?;
        Ok(Outcome::Built(Output { image, ptx: text, names, files: Vec::new() }))
    }

    fn check(&self, status: c_int) -> Result<()> {
        if status == 0 {
            return Ok(());
        }
        // SAFETY: any status is allowed, and the result is null or a static C string.
        let text = unsafe { copy_string((self.api.error_string)(status)) }.unwrap_or_default();
        let kind = if status == OUT_OF_MEMORY { ErrorKind::OutOfMemory } else { ErrorKind::Compile };
        Err(Error::new(kind, format!("NVRTC failed with status {status} {text}")))
    }
}

struct Program<'a> {
    nvrtc: &'a Nvrtc,
    handle: Handle,
}

impl<'a> Program<'a> {
    fn new(nvrtc: &'a Nvrtc, input: Input<'_>) -> Result<Self> {
        let source = c_string("the source", input.source)?;
        let file = c_string("the file's name", input.file)?;
        let names = StringArray::new("a header's name", input.headers.iter().map(|header| header.0))?;
        let texts = StringArray::new("a header", input.headers.iter().map(|header| header.1))?;
        let mut handle = ptr::null_mut();
        // SAFETY: both arrays hold `count` C strings, and NVRTC copies all that it is given.
        nvrtc.check(unsafe {
            let (count, texts, names) = (texts.count, texts.pointers.as_ptr(), names.pointers.as_ptr());
            (nvrtc.api.create)(&mut handle, source.as_ptr(), file.as_ptr(), count, texts, names)
        })?;
        Ok(Self { nvrtc, handle })
    }

    /// `size` and `bytes` are the two getters of one result.
    fn read(&self, size: GetSize, bytes: GetBytes) -> Result<Vec<u8>> {
        let mut len = 0;
        // SAFETY: the program is live.
        self.nvrtc.check(unsafe { size(self.handle, &mut len) })?;
        let mut buffer = vec![0; len];
        if len > 0 {
            // SAFETY: the buffer has the length that the library asked for.
            self.nvrtc.check(unsafe { bytes(self.handle, buffer.as_mut_ptr()) })?;
        }
        Ok(buffer)
    }

    fn linker_name(&self, expression: &CStr) -> Result<String> {
        let mut name = ptr::null();
        // SAFETY: the program is live, and the expression is a C string.
        let status = unsafe { (self.nvrtc.api.lowered_name)(self.handle, expression.as_ptr(), &mut name) };
        self.nvrtc.check(status)?;
        // SAFETY: the name is null or a C string that lives as long as the program.
        unsafe { copy_string(name) }
            .ok_or_else(|| compile_error(format!("{expression:?} has no linker name")))
    }
}

impl Drop for Program<'_> {
    fn drop(&mut self) {
        // SAFETY: the program is live, and is not used again.
        unsafe { (self.nvrtc.api.destroy)(&mut self.handle) };
    }
}

/// C strings, with the array of pointers to them.
struct StringArray {
    strings: Vec<CString>,
    pointers: Vec<*const c_char>,
    count: c_int,
}

impl StringArray {
    fn new<'a>(what: &str, texts: impl Iterator<Item = &'a str>) -> Result<Self> {
        let strings: Vec<_> = texts.map(|text| c_string(what, text)).collect::<Result<_>>()?;
        let pointers = strings.iter().map(|string| string.as_ptr()).collect();
        Ok(Self { count: strings.len().try_into().unwrap_or(c_int::MAX), strings, pointers })
    }
}

fn c_string(what: &str, text: &str) -> Result<CString> {
    CString::new(text).map_err(|_| compile_error(format!("{what} contains a NUL byte")))
}

/// The file of the loaded library that holds `address`.
fn file_of(address: *const c_void) -> Option<PathBuf> {
    // SAFETY: `Dl_info` is all pointers, so zero is valid. `dladdr` takes any address, and the name
    // that it gives lives as long as the library.
    unsafe {
        let mut info: libc::Dl_info = std::mem::zeroed();
        (libc::dladdr(address, &mut info) != 0 && !info.dli_fname.is_null())
            .then(|| OsStr::from_bytes(CStr::from_ptr(info.dli_fname).to_bytes()).into())
    }
}
