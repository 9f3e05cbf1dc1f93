//! Initialises the driver and finds the devices that can be used.

use std::ffi::{c_int, c_uint};
use std::process;
use std::sync::OnceLock;
use std::sync::atomic::{AtomicU32, Ordering};

use cudarc::driver::sys::CUdevice;

use super::api::{self, Api};
use super::context::Context;
use super::driver::Cuda;
use super::failure::Failure;
use super::{Unavailable, abi};
use crate::backend::Driver;
use crate::device::{Backend, Device, Feature};
use crate::error::{Error, ErrorKind, Result};
use crate::exit;

/// What this process can use of CUDA.
pub(crate) struct Survey {
    /// Present once the driver is initialised.
    api: Option<&'static Api>,
    pub version: Option<(u32, u32)>,
    /// The usable devices, in the order of their ordinals.
    pub devices: Vec<Device>,
    /// The ordinals of the others, each with the reason.
    pub unusable: Vec<(usize, Unavailable)>,
    /// Why `devices` is empty, if it is.
    pub obstacle: Option<Unavailable>,
}

static FORKED: Survey = Survey {
    api: None,
    version: None,
    devices: Vec::new(),
    unusable: Vec::new(),
    obstacle: Some(Unavailable::Forked),
};

impl Survey {
    /// The process's one survey. The first call blocks to make it.
    pub fn get() -> &'static Self {
        static SURVEY: OnceLock<Survey> = OnceLock::new();
        static OWNER: AtomicU32 = AtomicU32::new(0);

        // Claimed ahead of the lock, which a child that is forked in mid-survey could never take.
        let pid = process::id();
        let owner = OWNER.compare_exchange(0, pid, Ordering::AcqRel, Ordering::Acquire).err().unwrap_or(pid);
        if owner == pid && !exit::forked() {
            return SURVEY.get_or_init(Self::make);
        }
        // If the driver did not start in the parent, that is the more useful reason.
        SURVEY.get().filter(|survey| survey.api.is_none()).unwrap_or(&FORKED)
    }

    /// The ordinal of the GPU whose context is current on this thread. It initialises nothing.
    pub fn current_ordinal() -> Option<usize> {
        let (api, mut device) = ((!exit::forked()).then(api::load)?.api.as_ref().ok()?, 0);
        // SAFETY: the pointer is to a local. A driver that has not been initialised returns an error.
        unsafe { api.cuCtxGetDevice(&mut device) }.ok().and_then(|()| device.try_into().ok())
    }

    /// Opens a device. Blocks while the driver creates its context.
    pub fn open(&self, ordinal: usize) -> Result<Box<dyn Driver>> {
        let (Some(api), Some(device)) = (self.api, self.devices.iter().find(|it| it.ordinal == ordinal))
        else {
            return Err(self.refuse(ordinal));
        };
        let open = || Cuda::open(api, handle(api, ordinal)?, device.clone());
        match open() {
            Ok(driver) => Ok(Box::new(driver)),
            Err(error) if error.driver_code() == Some(abi::code::DEVICE_UNAVAILABLE) => Err(error
                .reclassify(ErrorKind::Unavailable, format!("cannot open {device}: {}", Unavailable::Busy))),
            Err(error) => Err(error.context(format!("cannot open {device}"))),
        }
    }

    fn refuse(&self, ordinal: usize) -> Error {
        let own = self.unusable.iter().find(|(it, _)| *it == ordinal).map(|(_, why)| why);
        let count = self.devices.len() + self.unusable.len();
        let why = own.or(self.obstacle.as_ref()).map_or_else(
            || format!("ordinals start at 0 and the number of GPUs is {count}"),
            ToString::to_string,
        );
        Error::new(ErrorKind::Unavailable, format!("cuda:{ordinal} is not available: {why}"))
    }

    fn make() -> Self {
        let loaded = api::load();
        let mut survey = Self {
            api: None,
            version: loaded.version,
            devices: Vec::new(),
            unusable: Vec::new(),
            obstacle: None,
        };
        survey.obstacle = loaded.api.as_ref().map_err(Clone::clone).and_then(|api| survey.fill(api)).err();
        survey
    }

    fn fill(&mut self, api: &'static Api) -> Result<(), Unavailable> {
        // SAFETY: the flags must be zero, and are.
        unsafe { api.cuInit(0) }.map_err(Unavailable::from_failure)?;
        exit::arm();
        self.api = Some(api);

        let mut count = 0;
        // SAFETY: the pointer is to a local.
        unsafe { api.cuDeviceGetCount(&mut count) }.map_err(Unavailable::from_failure)?;
        for ordinal in 0..count.max(0) as usize {
            match examine(api, ordinal) {
                Ok(device) => self.devices.push(device),
                Err(why) => self.unusable.push((ordinal, why)),
            }
        }
        if self.devices.is_empty() {
            return Err(self.unusable.first().map_or_else(Unavailable::none_visible, |(_, why)| why.clone()));
        }
        Ok(())
    }
}

fn examine(api: &'static Api, ordinal: usize) -> Result<Device, Unavailable> {
    let handle = handle(api, ordinal).map_err(Unavailable::from_failure)?;
    check_access(api, handle)?;
    describe(api, handle, ordinal).map_err(Unavailable::from_failure)
}

fn handle(api: &'static Api, ordinal: usize) -> Result<CUdevice, Failure> {
    let mut handle = 0;
    // SAFETY: the pointer is to a local.
    unsafe { api.cuDeviceGet(&mut handle, ordinal as c_int) }?;
    Ok(handle)
}

pub(super) fn attribute(api: &'static Api, handle: CUdevice, attribute: c_uint) -> Result<u32, Failure> {
    let mut value = 0;
    // SAFETY: the pointer is to a local.
    unsafe { api.cuDeviceGetAttribute(&mut value, attribute, handle) }?;
    Ok(u32::try_from(value).unwrap_or(0))
}

fn check_access(api: &'static Api, handle: CUdevice) -> Result<(), Unavailable> {
    match attribute(api, handle, abi::DEVICE_ATTRIBUTE_COMPUTE_MODE).map_err(Unavailable::from_failure)? {
        abi::COMPUTEMODE_PROHIBITED => Err(Unavailable::Busy),
        // Only creating a context, which is slow, tells whether another process has the device.
        abi::COMPUTEMODE_EXCLUSIVE_PROCESS => {
            Context::retain(api, handle).map(drop).map_err(Unavailable::from_failure)
        }
        _ => Ok(()),
    }
}

fn describe(api: &'static Api, handle: CUdevice, ordinal: usize) -> Result<Device, Failure> {
    let get = |which| attribute(api, handle, which);

    let (mut name, mut memory) = ([0u8; 256], 0);
    // SAFETY: the pointers are to locals, and the name's buffer is as long as stated.
    unsafe {
        api.cuDeviceGetName(name.as_mut_ptr().cast(), name.len() as c_int, handle)?;
        api.cuDeviceTotalMem_v2(&mut memory, handle)?;
    }

    let mut features = Vec::new();
    for (feature, which) in [
        (Feature::CooperativeLaunch, abi::DEVICE_ATTRIBUTE_COOPERATIVE_LAUNCH),
        (Feature::ClusterLaunch, abi::DEVICE_ATTRIBUTE_CLUSTER_LAUNCH),
        (Feature::MemoryPools, abi::DEVICE_ATTRIBUTE_MEMORY_POOLS_SUPPORTED),
    ] {
        // A driver that does not know the attribute does not have the feature.
        if get(which).is_ok_and(|value| value != 0) {
            features.push(feature);
        }
    }

    if super::api::load().version >= Some((12, 4)) {
        features.push(Feature::ConditionalGraphs);
    }

    Ok(Device {
        backend: Backend::Cuda,
        ordinal,
        name: abi::text(&name),
        compute_capability: Some((
            get(abi::DEVICE_ATTRIBUTE_COMPUTE_CAPABILITY_MAJOR)?,
            get(abi::DEVICE_ATTRIBUTE_COMPUTE_CAPABILITY_MINOR)?,
        )),
        memory: memory as u64,
        processors: get(abi::DEVICE_ATTRIBUTE_MULTIPROCESSOR_COUNT)?,
        shared_memory: get(abi::DEVICE_ATTRIBUTE_MAX_SHARED_MEMORY_PER_BLOCK_OPTIN)?,
        features,
    })
}
