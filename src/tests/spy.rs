//! A driver that keeps a journal of its calls, and can lose a dependency or fail a call.

use std::sync::Arc;
use std::sync::atomic::{AtomicBool, AtomicUsize, Ordering};

use parking_lot::Mutex;

use crate::backend::graph::{Action, Executable, Vertex};
use crate::backend::{
    Address, Capture, Driver, Event, Function, Launch, Library, Priority, Route, Rows, Stream,
};
use crate::{Builder, Device, Error, ErrorKind, Result};

/// In the order of release.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub enum Resource {
    Graph,
    Pinned,
    Memory,
    Module,
    Event,
    Stream,
    Driver,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Call {
    /// With the handle or address.
    Made(Resource, u64),
    Released(Resource, u64),
    Launch(Stream),
    Wait,
    Copy(Route, usize),
    Other,
}

#[derive(Clone, Debug)]
pub struct Entry {
    pub call: Call,
    pub thread: String,
}

/// The journal of all drivers of one runtime.
#[derive(Clone, Default)]
pub struct Spy {
    journal: Arc<Mutex<Vec<Entry>>>,
    waits: Arc<AtomicUsize>,
    lost_wait: Option<usize>,
    sabotage: Option<Sabotage>,
    /// The calls so far that the sabotage could have hit.
    exposed: Arc<AtomicUsize>,
    /// The first device fails every query.
    lost: Arc<AtomicBool>,
    /// It counts the events that are made, and keeps no journal.
    events: Option<Arc<AtomicUsize>>,
}

/// Which call fails, counted among the queries or among all others, and how.
#[derive(Clone, Copy, Debug)]
pub struct Sabotage {
    pub call: usize,
    pub queries: bool,
    pub kind: ErrorKind,
}

impl Spy {
    /// A spy that does not pass on the wait with this number.
    pub fn losing_wait(number: usize) -> Self {
        Self { lost_wait: Some(number), ..Self::default() }
    }

    pub fn failing(sabotage: Sabotage) -> Self {
        Self { sabotage: Some(sabotage), ..Self::default() }
    }

    pub fn lose_first_device(&self) {
        self.lost.store(true, Ordering::Relaxed);
    }

    pub fn has_struck(&self) -> bool {
        self.sabotage.is_some_and(|sabotage| self.exposed.load(Ordering::Relaxed) > sabotage.call)
    }

    fn strike(&self, query: bool) -> Result<()> {
        let sabotage = self
            .sabotage
            .filter(|it| it.queries == query && self.exposed.fetch_add(1, Ordering::Relaxed) == it.call);
        sabotage.map_or(Ok(()), |sabotage| Err(Error::new(sabotage.kind, "an injected failure")))
    }

    pub fn counting(events: Arc<AtomicUsize>) -> Self {
        Self { events: Some(events), ..Self::default() }
    }

    pub fn watch(&self, builder: Builder) -> Builder {
        let spy = self.clone();
        builder.wrap(move |inner| {
            spy.note(Call::Made(Resource::Driver, 0));
            Arc::new(Watched { inner, spy: spy.clone() })
        })
    }

    pub fn journal(&self) -> Vec<Entry> {
        self.journal.lock().clone()
    }

    /// The calls so far, which then leave the journal.
    pub fn take(&self) -> Vec<Call> {
        self.take_entries().into_iter().map(|entry| entry.call).collect()
    }

    pub fn take_entries(&self) -> Vec<Entry> {
        std::mem::take(&mut self.journal.lock())
    }

    fn note(&self, call: Call) {
        if let Some(events) = &self.events {
            events.fetch_add(usize::from(matches!(call, Call::Made(Resource::Event, _))), Ordering::Relaxed);
            return;
        }
        let thread = std::thread::current().name().unwrap_or_default().to_owned();
        self.journal.lock().push(Entry { call, thread });
    }
}

struct Watched {
    inner: Arc<dyn Driver>,
    spy: Spy,
}

impl Watched {
    fn noting(&self, call: Call) -> &dyn Driver {
        self.spy.note(call);
        &*self.inner
    }

    fn made<T>(
        &self,
        resource: Resource,
        make: impl FnOnce() -> Result<T>,
        handle: fn(&T) -> u64,
    ) -> Result<T> {
        self.spy
            .strike(false)
            .and_then(|()| make())
            .inspect(|made| self.spy.note(Call::Made(resource, handle(made))))
    }
}

impl Drop for Watched {
    fn drop(&mut self) {
        self.spy.note(Call::Released(Resource::Driver, 0));
    }
}

/// Unsafe methods that note a call and pass it on.
macro_rules! forward {
    ($($name:ident($($argument:ident: $type:ty),*) $(-> $result:ty)? = $call:expr;)*) => {$(
        unsafe fn $name(&self, $($argument: $type),*) $(-> $result)? {
            $(
                let _: Option<$result> = None;
                // It waits even when it fails.
                if stringify!($name) != "synchronize" {
                    self.spy.strike(false)?;
                }
            )?
            // SAFETY: the inner driver made every handle, and gets the caller's promises.
            unsafe { self.noting($call).$name($($argument),*) }
        }
    )*};
}

impl Driver for Watched {
    fn device(&self) -> &Device {
        self.inner.device()
    }

    fn context(&self) -> usize {
        self.inner.context()
    }

    fn scoped(&self, work: &mut dyn FnMut()) {
        self.noting(Call::Other).scoped(work);
    }

    fn split(&self, groups: usize, size: u32) -> Result<Vec<Box<dyn Driver>>> {
        let watch = |inner: Box<dyn Driver>| -> Box<dyn Driver> {
            self.spy.note(Call::Made(Resource::Driver, 0));
            Box::new(Self { inner: inner.into(), spy: self.spy.clone() })
        };
        self.spy.strike(false)?;
        Ok(self.noting(Call::Other).split(groups, size)?.into_iter().map(watch).collect())
    }

    fn share_with(&self, peer: &Device) -> bool {
        self.inner.share_with(peer)
    }

    fn granularity(&self) -> Result<usize> {
        self.inner.granularity()
    }

    fn map(&self, runs: &[(Option<usize>, usize)], users: &[usize]) -> Result<Address> {
        self.made(Resource::Memory, || self.inner.map(runs, users), |&address| address)
    }

    fn trim(&self) {
        self.noting(Call::Other).trim();
    }

    fn create_stream(&self, priority: Priority) -> Result<Stream> {
        self.made(Resource::Stream, || self.inner.create_stream(priority), |stream| stream.0 as u64)
    }

    fn stock_streams(&self, count: usize) -> Result<()> {
        self.inner.stock_streams(count)
    }

    fn create_event(&self) -> Result<Event> {
        self.made(Resource::Event, || self.inner.create_event(), |event| event.0 as u64)
    }

    fn allocate(&self, bytes: usize) -> Result<Address> {
        self.made(Resource::Memory, || self.inner.allocate(bytes), |&address| address)
    }

    fn pin(&self, bytes: usize) -> Result<Address> {
        self.made(Resource::Pinned, || self.inner.pin(bytes), |&address| address)
    }

    unsafe fn load(&self, image: &[u8]) -> Result<Library> {
        // SAFETY: by the caller's promise.
        self.made(Resource::Module, || unsafe { self.inner.load(image) }, |library| library.0 as u64)
    }

    unsafe fn instantiate(&self, vertices: &[Vertex], capture: &mut Capture<'_>) -> Result<Executable> {
        // SAFETY: by the caller's promise.
        self.made(
            Resource::Graph,
            || unsafe { self.inner.instantiate(vertices, capture) },
            |graph| graph.0 as u64,
        )
    }

    unsafe fn wait(&self, stream: Stream, event: Event) -> Result<()> {
        if self.spy.lost_wait == Some(self.spy.waits.fetch_add(1, Ordering::Relaxed)) {
            return Ok(());
        }
        self.spy.strike(false)?;
        // SAFETY: by the caller's promise.
        unsafe { self.noting(Call::Wait).wait(stream, event) }
    }

    unsafe fn query(&self, event: Event) -> Result<bool> {
        if self.spy.lost.load(Ordering::Relaxed) && self.device().ordinal() == 0 {
            return Err(Error::new(ErrorKind::DeviceFault, "an injected loss"));
        }
        self.spy.strike(true)?;
        // SAFETY: by the caller's promise.
        unsafe { self.noting(Call::Other).query(event) }
    }

    forward! {
        destroy_stream(stream: Stream) = Call::Released(Resource::Stream, stream.0 as u64);
        destroy_event(event: Event) = Call::Released(Resource::Event, event.0 as u64);
        free(address: Address, bytes: usize) = Call::Released(Resource::Memory, address);
        unmap(address: Address, bytes: usize) = Call::Released(Resource::Memory, address);
        adopt(context: usize) -> Result<(u64, Option<Box<dyn Driver>>)> = Call::Other;
        stamp(stream: Stream) -> Result<Event> = Call::Other;
        between(from: Event, to: Event) -> Result<Option<f64>> = Call::Other;
        destroy_stamp(stamp: Event) = Call::Other;
        unpin(address: Address, bytes: usize) = Call::Released(Resource::Pinned, address);
        unload(library: Library) = Call::Released(Resource::Module, library.0 as u64);
        destroy_graph(graph: Executable) = Call::Released(Resource::Graph, graph.0 as u64);
        update(graph: Executable, position: usize, action: &Action) -> Result<()> = Call::Other;
        replay(stream: Stream, graph: Executable) -> Result<()> = Call::Launch(stream);
        synchronize(stream: Stream) -> Result<()> = Call::Other;
        record(event: Event, stream: Stream) -> Result<()> = Call::Other;
        zero(stream: Stream, address: Address, rows: Rows) -> Result<()> = Call::Other;
        function(library: Library, name: &str) -> Result<Option<Function>> = Call::Other;
        symbol(library: Library, name: &str) -> Result<Option<(Address, usize)>> = Call::Other;
        launch(stream: Stream, launch: &Launch<'_>) -> Result<()> = Call::Launch(stream);
        copy(stream: Stream, route: Route, to: Address, from: Address, rows: Rows) -> Result<()>
            = Call::Copy(route, rows.width * rows.count);
    }
}
