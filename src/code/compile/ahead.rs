//! Kernels that a build script has compiled and checked.
//!
//! The file is a line that names the format, a checksum, a line of JSON, and the images.

use std::collections::{BTreeSet, HashMap};
use std::ops::Range;
use std::path::Path;

use super::cache::{Digest, Hasher};
use super::nvcc::NOT_PORTABLE;
use super::options::{self, ARCHITECTURE};
use super::{Image, ImageFacts, Request, build, default_cache};
use crate::code::module::{Module, Settings, Source};
use crate::code::{Declaration, Kernel};
use crate::error::{Error, Result};

const FORMAT: &[u8] = b"cutask kernels 1\n";

/// A kernel's image for a compute capability: whether it is PTX, and where its bytes are.
type Build = ((u32, u32), bool, ImageFacts, Range<usize>);

/// Compiles kernels into the file `out`, so that a deployed program needs only the driver. Call it from `build.rs`, and
/// give the file to [`Builder::precompiled`](crate::Builder::precompiled). It needs no GPU, and blocks.
///
/// Each kernel is checked against its declaration, and is found at run time only by one that is the same. It gets a
/// cubin for each compute capability, such as `(9, 0)`, and PTX for the highest, which newer GPUs can run,
/// unless it launches kernels. Lines are
/// printed that tell cargo which files to watch.
pub fn precompile(kernels: &[Kernel], capabilities: &[(u32, u32)], out: impl AsRef<Path>) -> Result<()> {
    let Some(&newest) =
        capabilities.iter().max().filter(|_| capabilities.iter().all(|it| it.0 < 100 && it.1 < 10))
    else {
        return Err(Error::invalid("name at least one compute capability, each such as `(9, 0)`"));
    };
    let (mut index, mut images, mut files) =
        (Vec::<(Digest, Vec<Build>)>::new(), Images::default(), BTreeSet::new());
    let (with_code, cache) =
        (kernels.iter().filter_map(|it| Some((it.0, it.0.module.as_ref()?))), default_cache());
    for (declaration, module) in with_code.clone() {
        // With all the module's kernels in each image, they share its variables.
        let siblings = with_code.clone().filter(|it| it.1.id() == module.id());
        let whole = siblings.fold(module.clone(), |whole, (it, _)| whole.instance(&it.entry));
        let is_pinned = !options::values(&module.settings().options, ARCHITECTURE).is_empty();
        let portable = whole.clone().option(format!("-arch=compute_{}{}", newest.0, newest.1));
        let mut builds = Vec::new();
        for (module, capability) in
            capabilities.iter().map(|&it| (&whole, it)).chain((!is_pinned).then_some((&portable, newest)))
        {
            let Declaration { entry, params, name, .. } = declaration;
            let request =
                Request { module, entry, params, capability, driver_major: None, cache: cache.as_deref() };
            let image = match build(&request) {
                Err(error) if module.id() == portable.id() && error.to_string().contains(NOT_PORTABLE) => {
                    continue;
                }
                built => built.map_err(|error| error.context(format!("cannot precompile `{name}`")))?,
            };
            let is_cubin = image.bytes.starts_with(b"\x7fELF");
            builds.push((capability, !is_cubin, image.facts(), images.add(&image.bytes)));
            files.extend(image.files);
        }
        index.push((key(declaration, module), builds));
    }
    for file in files.iter().filter_map(|file| file.to_str()).filter(|file| !file.contains('\n')) {
        println!("cargo::rerun-if-changed={file}");
    }
    let out = out.as_ref();
    let write = || {
        let body = [&serde_json::to_vec(&index)?, &b"\n"[..], &images.bytes].concat();
        std::fs::write(out, [FORMAT, &Hasher::default().field(&body).finish(), &body].concat())
    };
    write().map_err(|error| Error::invalid(format!("cannot write {}: {error}", out.display())))
}

/// Each distinct image once.
#[derive(Default)]
struct Images {
    bytes: Vec<u8>,
    ranges: HashMap<Digest, Range<usize>>,
}

impl Images {
    fn add(&mut self, image: &[u8]) -> Range<usize> {
        let append = || {
            self.bytes.extend_from_slice(image);
            self.bytes.len() - image.len()..self.bytes.len()
        };
        self.ranges.entry(Hasher::default().field(image).finish()).or_insert_with(append).clone()
    }
}

/// The kernels of all the files that a runtime was given.
#[derive(Clone, Debug, Default)]
pub(crate) struct Precompiled(HashMap<Digest, (Vec<Build>, &'static [u8])>);

impl Precompiled {
    pub fn add(&mut self, file: &'static [u8]) -> Result<()> {
        let parse = || {
            let (checksum, body) = file.strip_prefix(FORMAT)?.split_first_chunk()?;
            (*checksum == Hasher::default().field(body).finish()).then_some(())?;
            let (index, images) = body.split_at(body.iter().position(|&byte| byte == b'\n')? + 1);
            Some((serde_json::from_slice::<Vec<(Digest, Vec<Build>)>>(index).ok()?, images))
        };
        let (index, images) = parse().ok_or_else(|| {
            Error::invalid(
                "the precompiled kernels are damaged, or not from `cutask::precompile`; build them again",
            )
        })?;
        self.0.extend(index.into_iter().map(|(key, builds)| (key, (builds, images))));
        Ok(())
    }

    /// The image that suits the GPU best, or else the result of `compile`.
    pub fn get_or(
        &self,
        (declaration, module): (&Declaration, &Module),
        capability @ (major, minor): (u32, u32),
        compile: impl FnOnce() -> Result<Image>,
    ) -> Result<Image> {
        if self.0.is_empty() || matches!(module.source(), Source::BuiltIn(_)) {
            return compile();
        }
        let found = self.0.get(&key(declaration, module)).and_then(|(builds, images)| {
            let runs =
                |(built, portable, ..): &&Build| *built <= capability && (*portable || built.0 == major);
            let (_, _, facts, range) =
                builds.iter().filter(runs).max_by_key(|(built, portable, ..)| (!portable, *built))?;
            Some(Image::from_parts(facts.clone(), images.get(range.clone())?))
        });
        let why = || {
            format!("`{}` was not precompiled as it is declared here, for {major}.{minor}", declaration.name)
        };
        found.map_or_else(|| compile().map_err(|error| error.context(why())), Ok)
    }
}

/// What a kernel's code and checks depend on, apart from the contents of files, and from the crate that declares it.
fn key(declaration: &Declaration, module: &Module) -> Digest {
    let mut hasher = Hasher::default();
    match module.source() {
        // `map!` puts the path of its declaration in `#line`.
        Source::Cuda(text) => {
            text.lines().filter(|it| !it.starts_with("#line")).fold(&mut hasher, Hasher::field)
        }
        Source::Ptx(text) => hasher.field(&**text),
        Source::BuiltIn(text) => hasher.field(text),
        Source::Binary(bytes) => hasher.field(bytes),
        Source::File(path) => hasher.field(path.as_os_str().as_encoded_bytes()),
    };
    let Settings { include_dirs, defines, headers, options, instances: _, compiler, structs } =
        module.settings();
    structs.iter().for_each(|(_, layout)| _ = hasher.field(layout().fingerprint()));
    hasher
        .field(format!("{:?}", (include_dirs, defines, headers, options, compiler)))
        .field(&declaration.entry);
    declaration.params.iter().fold(&mut hasher, |hasher, param| hasher.field(param.fingerprint())).finish()
}
