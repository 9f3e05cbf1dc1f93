//! Finds a library, or says where it looked.

use std::collections::{BTreeMap, HashSet};
use std::ffi::OsString;
use std::path::{Path, PathBuf};

use parking_lot::Mutex;

use crate::error::{Error, ErrorKind, Result};

/// How one of NVIDIA's libraries is named and installed.
pub(crate) struct Package {
    pub name: &'static str,
    /// What needs it, as the subject of a sentence.
    pub purpose: &'static str,
    /// The environment variable that names its file or folder. Nothing else is tried if it is set.
    pub variable: &'static str,
    /// File names, each with the major version of CUDA that the name stands for.
    pub files: &'static [(&'static str, Option<u32>)],
    /// Its folder under PyPI's `nvidia`, where it is not in the shared `cu13`.
    pub wheel_folder: &'static str,
    /// Empty if PyPI has none.
    pub pip_12: &'static str,
    pub pip_13: &'static str,
    pub conda: &'static str,
}

const LIBRARIES: &[&str] = &["lib64", "lib"];

/// The copies of one library that the process has loaded, each as a `T`.
pub(crate) struct Locator<T: 'static> {
    package: Package,
    /// The folders of a toolkit that can have it.
    folders: &'static [&'static str],
    load: fn(&Path) -> Result<T, String>,
    loaded: Mutex<BTreeMap<PathBuf, &'static T>>,
}

/// Somewhere that a library may be.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
enum Place {
    File(PathBuf),
    Folder(PathBuf),
    Loader,
}

impl<T> Locator<T> {
    /// `load` is given a path, or a bare name for the system's loader. Its error says why not.
    pub const fn new(package: Package, load: fn(&Path) -> Result<T, String>) -> Self {
        Self { package, folders: LIBRARIES, load, loaded: Mutex::new(BTreeMap::new()) }
    }

    /// The same for a program, whose bare name is looked for on `PATH`.
    pub const fn of_program(package: Package, load: fn(&Path) -> Result<T, String>) -> Self {
        Self { package, folders: &["bin"], load, loaded: Mutex::new(BTreeMap::new()) }
    }

    pub fn name(&self) -> &'static str {
        self.package.name
    }

    /// How to get a copy for this version of CUDA.
    pub fn advice(&self, major: Option<u32>) -> String {
        let Package { variable, pip_12, pip_13, conda, .. } = self.package;
        let (pip, version) =
            if major.is_some_and(|it| it < 13) { (pip_12, " cuda-version=12") } else { (pip_13, "") };
        let pip = if pip.is_empty() { String::new() } else { format!("`pip install {pip}`, ") };
        format!(
            "Install it with {pip}`conda install -c conda-forge {conda}{version}` or NVIDIA's toolkit, or set \
             {variable} to its file or folder, which is then the only place that is tried."
        )
    }

    /// The first copy that `suits`, or else the first that loads. Blocks.
    pub fn find(&self, driver_major: Option<u32>, suits: impl Fn(&T) -> bool) -> Result<&'static T> {
        let places = self
            .package
            .places(self.folders, &|name| std::env::var_os(name).filter(|value| !value.is_empty()));
        self.search(&places, driver_major, suits)
    }

    fn search(
        &self,
        places: &[Place],
        driver_major: Option<u32>,
        suits: impl Fn(&T) -> bool,
    ) -> Result<&'static T> {
        let Package { name, purpose, files: names, .. } = self.package;
        let too_new = |major: u32| driver_major.is_some_and(|driver| major > driver);
        let mut files: Vec<_> = places.iter().flat_map(|place| place.files(names)).collect();
        // Nothing is ever unloaded, so what is named as too new is loaded only as a last resort.
        files.sort_by_key(|(_, major)| major.is_some_and(too_new));

        let mut fallback = None;
        let mut failures = String::new();
        for (file, _) in files {
            match self.load(&file) {
                Ok(library) if suits(library) => return Ok(library),
                Ok(library) => fallback = fallback.or(Some((library, file))),
                // The loader's paths are listed below, so only another reason is worth telling.
                Err(why)
                    if file.is_relative() && why.starts_with(&format!("{}: cannot open", file.display())) => {
                }
                Err(why) => failures += &format!("\n{} did not load: {why}", file.display()),
            }
        }
        if let Some((library, file)) = fallback {
            tracing::warn!(?file, driver_major, "no {name} suits the device");
            return Ok(library);
        }
        let advice = self.advice(driver_major);
        let names = names.iter().map(|&(name, _)| name).collect::<Vec<_>>().join(", ");
        let places: String = places.iter().map(|place| format!("\n  {}", place.name())).collect();
        let message = format!(
            "{purpose} needs {name}, and none was found. {advice} Looked for {names} in:{places}{failures}"
        );
        Err(Error::new(ErrorKind::Unavailable, message))
    }

    fn load(&self, file: &Path) -> Result<&'static T, String> {
        let mut loaded = self.loaded.lock();
        if let Some(library) = loaded.get(file) {
            return Ok(library);
        }
        let library = Box::leak(Box::new((self.load)(file)?));
        loaded.insert(file.to_owned(), library);
        Ok(library)
    }
}

impl Place {
    fn files(&self, names: &[(&str, Option<u32>)]) -> Vec<(PathBuf, Option<u32>)> {
        match self {
            Self::File(file) => vec![(file.clone(), None)],
            Self::Folder(folder) => {
                let files = names.iter().map(|&(name, major)| (folder.join(name), major));
                files.filter(|(file, _)| file.is_file()).collect()
            }
            Self::Loader => names.iter().map(|&(name, major)| (name.into(), major)).collect(),
        }
    }

    fn name(&self) -> String {
        match self {
            Self::File(path) | Self::Folder(path) => path.display().to_string(),
            Self::Loader => "the system's paths".to_owned(),
        }
    }
}

impl Package {
    /// Where to look, in order, given a way to read environment variables.
    fn places(&self, folders: &[&str], env: &dyn Fn(&str) -> Option<OsString>) -> Vec<Place> {
        let var = |name| env(name).and_then(|path| std::path::absolute(path).ok());
        let toolkit = |root: PathBuf| folders.iter().map(move |folder| Place::Folder(root.join(folder)));

        match var(self.variable) {
            Some(path) if path.is_dir() => {
                return std::iter::once(Place::Folder(path.clone())).chain(toolkit(path)).collect();
            }
            Some(path) => return vec![Place::File(path)],
            None => {}
        }
        let mut places: Vec<_> = ["CUDA_HOME", "CUDA_PATH", "CONDA_PREFIX"]
            .into_iter()
            .filter_map(var)
            .flat_map(toolkit)
            .collect();

        let path = env("PATH").unwrap_or_default();
        let pythons = std::env::split_paths(&path)
            .filter(|bin| {
                bin.is_absolute() && ["python3", "python"].iter().any(|name| bin.join(name).is_file())
            })
            .filter_map(|bin| bin.parent().map(Path::to_owned));
        let prefixes = ["VIRTUAL_ENV", "CONDA_PREFIX"]
            .into_iter()
            .filter_map(var)
            .chain(pythons)
            .chain(var("PYTHONUSERBASE").or_else(|| Some(var("HOME")?.join(".local"))))
            .chain(["/usr/local", "/usr"].map(PathBuf::from));
        let added = WHEEL_FOLDERS.lock().clone();
        for nvidia in added.into_iter().chain(prefixes.flat_map(|prefix| nvidia_folders(&prefix))) {
            // A wheel has no `lib64`.
            places.extend(
                ["cu13", self.wheel_folder]
                    .into_iter()
                    .filter_map(|wheel| toolkit(nvidia.join(wheel)).next_back()),
            );
        }

        places.push(Place::Loader);
        let installed =
            std::iter::once("/usr/local/cuda".into()).chain(children(Path::new("/usr/local"), "cuda-"));
        places.extend(installed.flat_map(toolkit));

        let mut seen = HashSet::new();
        places.retain(|place| seen.insert(place.clone()));
        places
    }
}

static WHEEL_FOLDERS: parking_lot::Mutex<Vec<PathBuf>> = parking_lot::Mutex::new(Vec::new());

/// Looks for NVRTC and NVIDIA's other libraries in `folder`, the `nvidia` folder of some Python's packages, before those of
/// any other Python. Call it before they are first needed.
pub fn add_wheel_folder(folder: impl Into<PathBuf>) {
    WHEEL_FOLDERS.lock().push(folder.into());
}

/// The folders under a Python prefix that NVIDIA's wheels are installed in.
fn nvidia_folders(prefix: &Path) -> Vec<PathBuf> {
    ["lib", "lib64"]
        .iter()
        .flat_map(|lib| children(&prefix.join(lib), "python3"))
        .flat_map(|python| ["site-packages/nvidia", "dist-packages/nvidia"].map(|site| python.join(site)))
        .filter(|folder| folder.is_dir())
        .collect()
}

/// The entries of `folder` whose names start with `prefix`, in descending order.
fn children(folder: &Path, prefix: &str) -> Vec<PathBuf> {
    let entries = folder.read_dir().into_iter().flatten().flatten();
    let mut paths: Vec<_> = entries
        .filter(|entry| entry.file_name().to_string_lossy().starts_with(prefix))
        .map(|entry| entry.path())
        .collect();
    paths.sort_by(|a, b| b.cmp(a));
    paths
}

#[cfg(test)]
mod tests {
    use std::fs;

    use super::*;

    const PACKAGE: Package = Package {
        name: "cuTest",
        purpose: "testing",
        variable: "CUTASK_CUTEST",
        files: &[("libcutest.so.7", Some(13)), ("libcutest.so.6", Some(12))],
        wheel_folder: "cutest",
        pip_12: "cutest-cu12",
        pip_13: "cutest-cu13",
        conda: "libcutest",
    };

    /// A library is a file that holds a number.
    fn locator() -> Locator<u32> {
        Locator::new(PACKAGE, |file| {
            fs::read_to_string(file).unwrap().parse().map_err(|_| "it is junk".to_owned())
        })
    }

    #[test]
    fn a_toolkit_comes_before_the_wheels_of_the_python_on_the_path_and_the_system() {
        let dir = tempfile::tempdir().unwrap();
        let root = dir.path();
        let nvidia = root.join("lib/python3.12/site-packages/nvidia");
        fs::create_dir_all(&nvidia).unwrap();
        fs::create_dir(root.join("bin")).unwrap();
        fs::write(root.join("bin/python3"), "").unwrap();
        let places = PACKAGE.places(LIBRARIES, &|name| match name {
            "CUDA_HOME" => Some(root.join("cuda").into()),
            "PATH" => Some(root.join("bin").into()),
            _ => None,
        });
        let expected = [
            Place::Folder(root.join("cuda/lib64")),
            Place::Folder(root.join("cuda/lib")),
            Place::Folder(nvidia.join("cu13/lib")),
            Place::Folder(nvidia.join("cutest/lib")),
        ];
        assert_eq!(places[..4], expected);
        assert!(places.contains(&Place::Loader));
    }

    #[test]
    fn the_variable_rules_out_every_other_place() {
        let dir = tempfile::tempdir().unwrap();
        let places =
            |path: &Path| PACKAGE.places(LIBRARIES, &|name| (name == PACKAGE.variable).then(|| path.into()));
        let file = dir.path().join("mine.so");
        assert_eq!(places(&file), [Place::File(file)]);
        assert_eq!(places(dir.path()), ["", "lib64", "lib"].map(|lib| Place::Folder(dir.path().join(lib))));
    }

    #[test]
    fn a_copy_that_suits_wins_and_any_is_better_than_none() {
        let dir = tempfile::tempdir().unwrap();
        fs::write(dir.path().join("libcutest.so.7"), "7").unwrap();
        fs::write(dir.path().join("libcutest.so.6"), "6").unwrap();
        let (locator, places) = (locator(), [Place::Folder(dir.path().into())]);
        assert_eq!(*locator.search(&places, Some(13), |_| true).unwrap(), 7);
        assert_eq!(*locator.search(&places, Some(12), |_| true).unwrap(), 6);
        assert_eq!(*locator.search(&places, Some(13), |&version| version == 6).unwrap(), 6);
        assert_eq!(*locator.search(&places, Some(13), |_| false).unwrap(), 7);
    }

    #[test]
    fn finding_none_says_where_it_looked_and_what_to_install() {
        let dir = tempfile::tempdir().unwrap();
        fs::write(dir.path().join("libcutest.so.6"), "not a library").unwrap();
        let error = locator().search(&[Place::Folder(dir.path().into())], Some(12), |_| true).unwrap_err();
        assert_eq!(error.kind(), ErrorKind::Unavailable);
        for part in [dir.path().to_str().unwrap(), "cutest-cu12", "libcutest.so.6 did not load: it is junk"] {
            assert!(error.to_string().contains(part), "{error}");
        }
    }
}
