//! The probe against fake drivers.
//!
//! A process loads its driver once, so each test builds a library and then runs itself again in a
//! child that finds that library first, also on a machine with a real driver.

#![cfg(target_os = "linux")]

use std::path::Path;
use std::process::{self, Command};
use std::{env, fs, panic, thread};

use cutask::{Backend, Feature, Probe, Unavailable, device_count};

const CHILD: &str = "CUTASK_TEST_CHILD";
const CHECKED: &str = "the child's checks ran";

/// The machine that a child finds itself on.
#[derive(Default)]
struct Machine {
    /// Macros that configure `libcuda.c`.
    defines: &'static [&'static str],
    /// An entry point that the library lacks.
    without: Option<&'static str>,
    /// Names under which the loader finds junk.
    junk: &'static [&'static str],
    visible_devices: Option<&'static str>,
}

impl Machine {
    fn with(defines: &'static [&'static str]) -> Self {
        Self { defines, ..Self::default() }
    }

    /// Runs `check` in a child process on this machine.
    fn probe(self, check: impl FnOnce(Probe)) {
        if env::var_os(CHILD).is_some() {
            // As under `panic = "abort"`, catching a panic does not help.
            panic::set_hook(Box::new(|panic| {
                eprintln!("{panic}");
                process::abort();
            }));
            check(Probe::new());
            return eprintln!("{CHECKED}");
        }

        let dir = tempfile::tempdir().unwrap();
        self.install(dir.path());
        let mut child = Command::new(env::current_exe().unwrap());
        child.args(["--exact", thread::current().name().unwrap(), "--nocapture"]);
        child.env(CHILD, "1").env("LD_LIBRARY_PATH", dir.path());
        match self.visible_devices {
            Some(value) => child.env("CUDA_VISIBLE_DEVICES", value),
            None => child.env_remove("CUDA_VISIBLE_DEVICES"),
        };
        let output = child.output().unwrap();
        let log = String::from_utf8_lossy(&output.stderr);
        assert!(output.status.success() && log.contains(CHECKED), "{}\n{log}", output.status);
    }

    fn install(&self, dir: &Path) {
        // The loader stops at the first file of the right name, even at one that it cannot load.
        // So these hide a real driver, and a probe that prefers the unversioned name finds a stub.
        compile(dir, "libcuda.so", &["int cuDriverGetVersion(int *version) { return 34; }"], &[]);

        let filler: String = required_entry_points()
            .filter(|&name| Some(name) != self.without)
            .map(|name| format!("__attribute__((weak)) int {name}(void) {{ __builtin_trap(); }}\n"))
            .collect();
        compile(dir, "libcuda.so.1", &[include_str!("fake_driver/libcuda.c"), &filler], self.defines);

        for name in self.junk {
            fs::write(dir.join(name), "not a library").unwrap();
        }
    }
}

/// What a library must export to be accepted. The fake has none of the optional entry points.
fn required_entry_points() -> impl Iterator<Item = &'static str> {
    include_str!("../src/backend/cuda/api.rs")
        .lines()
        .map(str::trim)
        .skip_while(|&line| line != "required {")
        .take_while(|&line| line != "optional {")
        .filter_map(|line| line.strip_prefix("fn ")?.split('(').next())
}

fn compile(dir: &Path, name: &str, sources: &[&str], defines: &[&str]) {
    let mut arguments = vec!["-shared".to_owned(), "-fPIC".to_owned(), format!("-o{name}")];
    arguments.extend(defines.iter().map(|define| format!("-D{define}")));
    for (index, source) in sources.iter().enumerate() {
        let file = format!("{index}.c");
        fs::write(dir.join(&file), source).unwrap();
        arguments.push(file);
    }
    let output = ["cc", "gcc"]
        .iter()
        .find_map(|compiler| Command::new(compiler).args(&arguments).current_dir(dir).output().ok())
        .expect("these tests need a C compiler, `cc` or `gcc`");
    assert!(output.status.success(), "{}", String::from_utf8_lossy(&output.stderr));
}

/// Asserts that there is no GPU, for this reason, and that the message has these words.
macro_rules! assert_unavailable {
    ($probe:expr, $reason:pat, $words:expr) => {{
        assert!($probe.devices().is_empty(), "{:?}", $probe);
        assert_eq!(device_count(), 0);
        let why = $probe.unavailable().expect("a reason");
        assert!(matches!(why, $reason), "{why:?}");
        assert!(why.to_string().contains($words), "{why}");
    }};
}

#[test]
fn no_library() {
    Machine { junk: &["libcuda.so.1", "libcuda.so"], ..Machine::default() }.probe(|probe| {
        assert_unavailable!(probe, Unavailable::NoLibrary { .. }, "libcuda.so.1");
        assert_eq!(probe.driver_version(), None);
    });
}

#[test]
fn stub_in_place_of_the_driver() {
    Machine::with(&["VERSION_RESULT=34", "INIT_RESULT=34"])
        .probe(|probe| assert_unavailable!(probe, Unavailable::StubLibrary, "`stubs`"));
}

#[test]
fn stub_under_the_unversioned_name() {
    Machine { junk: &["libcuda.so.1"], ..Machine::default() }
        .probe(|probe| assert_unavailable!(probe, Unavailable::StubLibrary, "`stubs`"));
}

#[test]
fn missing_symbol() {
    Machine { without: Some("cuEventQuery"), ..Machine::default() }.probe(|probe| {
        assert_unavailable!(probe, Unavailable::MissingSymbol { name: "cuEventQuery", .. }, "cuEventQuery");
    });
}

#[test]
fn old_driver_is_blamed_for_its_age_and_not_its_symbols() {
    Machine { without: Some("cuLaunchKernelEx"), ..Machine::with(&["VERSION=11040"]) }.probe(|probe| {
        assert_unavailable!(probe, Unavailable::DriverTooOld { version: (11, 4), .. }, "11.4, but 12.0");
        assert_eq!(probe.driver_version(), Some((11, 4)));
    });
}

#[test]
fn oldest_supported_driver() {
    Machine::with(&["VERSION=12000"]).probe(|probe| assert_eq!(probe.devices().len(), 2));
}

#[test]
fn version_mismatch() {
    Machine::with(&["INIT_RESULT=803"])
        .probe(|probe| assert_unavailable!(probe, Unavailable::VersionMismatch { code: 803, .. }, "reboot"));
}

#[test]
fn forward_compatibility_refused() {
    Machine::with(&["INIT_RESULT=804"]).probe(|probe| {
        assert_unavailable!(probe, Unavailable::VersionMismatch { code: 804, .. }, "`compat`")
    });
}

#[test]
fn system_not_ready() {
    Machine::with(&["INIT_RESULT=802"])
        .probe(|probe| assert_unavailable!(probe, Unavailable::NotReady, "fabricmanager"));
}

#[test]
fn no_device() {
    Machine::with(&["INIT_RESULT=100"]).probe(|probe| {
        assert_unavailable!(probe, Unavailable::NoDevice, "nvidia-smi");
        assert_eq!(probe.driver_version(), Some((12, 4)));
    });
}

#[test]
fn count_of_zero() {
    Machine::with(&["COUNT=0"]).probe(|probe| assert_unavailable!(probe, Unavailable::NoDevice, "no GPU"));
}

#[test]
fn all_hidden() {
    Machine { visible_devices: Some(""), ..Machine::default() }.probe(|probe| {
        assert_unavailable!(probe, Unavailable::AllHidden { .. }, "CUDA_VISIBLE_DEVICES=\"\"")
    });
}

#[test]
fn code_that_only_the_driver_explains() {
    Machine::with(&["INIT_RESULT=999"]).probe(|probe| {
        assert_unavailable!(
            probe,
            Unavailable::Other { code: 999, .. },
            "CUDA_ERROR_UNKNOWN (unknown error)"
        );
    });
}

#[test]
fn unlisted_code() {
    Machine::with(&["INIT_RESULT=31337"]).probe(|probe| {
        assert_unavailable!(probe, Unavailable::Other { code: 31337, .. }, "cuInit failed with code 31337");
    });
}

#[test]
fn prohibited_and_taken_devices_leave_none() {
    Machine::with(&["COMPUTE_MODES=2,3", "TAKEN=2"])
        .probe(|probe| assert_unavailable!(probe, Unavailable::Busy, "compute mode"));
}

#[track_caller]
fn assert_only(probe: &Probe, ordinal: usize) {
    assert_eq!(probe.devices().iter().map(|device| device.ordinal()).collect::<Vec<_>>(), [ordinal]);
    assert_eq!((probe.unavailable(), device_count()), (None, 1));
}

#[test]
fn prohibited_first_device_is_left_out() {
    Machine::with(&["COMPUTE_MODES=2,0"]).probe(|probe| assert_only(&probe, 1));
}

#[test]
fn first_device_of_another_process_is_left_out() {
    Machine::with(&["COMPUTE_MODES=3,3", "TAKEN=1"]).probe(|probe| assert_only(&probe, 1));
}

#[test]
fn last_device_of_another_process_is_left_out() {
    Machine::with(&["COMPUTE_MODES=0,3", "TAKEN=2"]).probe(|probe| assert_only(&probe, 0));
}

#[test]
fn free_exclusive_devices_count() {
    Machine::with(&["COMPUTE_MODES=3,3"]).probe(|probe| assert_eq!(probe.devices().len(), 2));
}

#[test]
fn forked_child() {
    Machine::default().probe(|probe| {
        // SAFETY: the only other thread is the harness's, which holds no lock while it waits.
        let child = unsafe { libc::fork() };
        if child == 0 {
            assert_unavailable!(probe, Unavailable::Forked, "forked");
            process::exit(0);
        }
        let mut status = -1;
        // SAFETY: the pointer is to a local.
        assert_eq!(unsafe { libc::waitpid(child, &mut status, 0) }, child);
        assert_eq!(status, 0);
        assert_eq!(device_count(), 2);
    });
}

#[test]
fn two_devices() {
    Machine::default().probe(|probe| {
        assert_eq!(probe.unavailable(), None);
        assert_eq!(probe.driver_version(), Some((12, 4)));
        assert_eq!(device_count(), 2);
        let [hopper, turing] = probe.devices() else { panic!("{probe:?}") };

        assert_eq!((hopper.backend(), hopper.ordinal(), hopper.name()), (Backend::Cuda, 0, "Fake Hopper"));
        assert_eq!(hopper.compute_capability(), Some((9, 0)));
        assert_eq!(
            (hopper.memory(), hopper.processors(), hopper.max_shared_memory()),
            (80 << 30, 132, 232448)
        );
        assert_eq!(
            hopper.features(),
            [
                Feature::CooperativeLaunch,
                Feature::ClusterLaunch,
                Feature::MemoryPools,
                Feature::ConditionalGraphs
            ]
        );

        assert_eq!(turing.to_string(), "cuda:1 (Fake Turing)");
        assert_eq!(turing.compute_capability(), Some((7, 5)));
        assert_eq!(turing.memory(), 16 << 30);
        assert_eq!(turing.features(), [Feature::CooperativeLaunch, Feature::ConditionalGraphs]);
    });
}
