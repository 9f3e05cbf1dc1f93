//! A device whose work ends when the model says so.

use std::sync::atomic::Ordering::{Acquire, Release};

use super::sync::AtomicUsize;
use crate::backend::graph::{Action, Executable, Vertex};
use crate::backend::host::HostDriver;
use crate::backend::{
    Address, Capture, Driver, Event, Function, Launch, Library, Priority, Route, Rows, Stream,
};
use crate::{Device, Error, ErrorKind, Result};

#[derive(Clone, Copy)]
pub enum Phase {
    Running,
    Done,
    Failed,
}

pub struct Puppet(Device, AtomicUsize);

impl Puppet {
    pub fn new(phase: Phase) -> Self {
        Self(HostDriver::new(0, None).device().clone(), AtomicUsize::new(phase as usize))
    }

    pub fn enter(&self, phase: Phase) {
        self.1.store(phase as usize, Release);
    }
}

macro_rules! methods {
    ($([$($kind:tt)*] $name:ident($($type:ty),*) $(-> $result:ty)? = $body:expr;)*) => {$(
        $($kind)* fn $name(&self, $(_: $type),*) $(-> $result)? {
            $body
        }
    )*};
}

fn unused<T>() -> T {
    panic!("the reactor makes no such call")
}

impl Driver for Puppet {
    fn device(&self) -> &Device {
        &self.0
    }

    unsafe fn query(&self, _: Event) -> Result<bool> {
        match [Phase::Running, Phase::Done, Phase::Failed][self.1.load(Acquire)] {
            Phase::Failed => Err(Error::new(ErrorKind::DeviceFault, "a trap")),
            phase => Ok(matches!(phase, Phase::Done)),
        }
    }

    methods! {
        [] create_stream(Priority) -> Result<Stream> = Ok(Stream(1));
        [] create_event() -> Result<Event> = Ok(Event(1));
        [unsafe] record(Event, Stream) -> Result<()> = Ok(());
        [unsafe] destroy_stream(Stream) = {};
        [unsafe] destroy_event(Event) = {};
        [] context() -> usize = unused();
        [] scoped(&mut dyn FnMut()) = unused();
        [] split(usize, u32) -> Result<Vec<Box<dyn Driver>>> = unused();
        [unsafe] adopt(usize) -> Result<(u64, Option<Box<dyn Driver>>)> = unused();
        [] share_with(&Device) -> bool = unused();
        [unsafe] synchronize(Stream) -> Result<()> = unused();
        [unsafe] wait(Stream, Event) -> Result<()> = unused();
        [unsafe] stamp(Stream) -> Result<Event> = unused();
        [unsafe] between(Event, Event) -> Result<Option<f64>> = unused();
        [unsafe] destroy_stamp(Event) = unused();
        [] allocate(usize) -> Result<Address> = unused();
        [unsafe] free(Address, usize) = unused();
        [] trim() = unused();
        [] granularity() -> Result<usize> = unused();
        [] map(&[(Option<usize>, usize)], &[usize]) -> Result<Address> = unused();
        [unsafe] unmap(Address, usize) = unused();
        [] pin(usize) -> Result<Address> = unused();
        [unsafe] unpin(Address, usize) = unused();
        [unsafe] copy(Stream, Route, Address, Address, Rows) -> Result<()> = unused();
        [unsafe] zero(Stream, Address, Rows) -> Result<()> = unused();
        [unsafe] load(&[u8]) -> Result<Library> = unused();
        [unsafe] unload(Library) = unused();
        [unsafe] function(Library, &str) -> Result<Option<Function>> = unused();
        [unsafe] symbol(Library, &str) -> Result<Option<(Address, usize)>> = unused();
        [unsafe] launch(Stream, &Launch<'_>) -> Result<()> = unused();
        [unsafe] instantiate(&[Vertex], &mut Capture<'_>) -> Result<Executable> = unused();
        [unsafe] update(Executable, usize, &Action) -> Result<()> = unused();
        [unsafe] replay(Stream, Executable) -> Result<()> = unused();
        [unsafe] destroy_graph(Executable) = unused();
    }
}
