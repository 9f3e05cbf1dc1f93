//! Data in one address range, whose blocks lie on the places of a grid.

use std::sync::Arc;

use super::Runtime;
use crate::data::{Data, Element};
use crate::error::{Error, ErrorKind, Result};
use crate::memory::Buffer;
use crate::order::Site;
use crate::partition::{Partition, Placement};
use crate::place::PlaceGrid;
use crate::schedule::{Anchor, ArrayView, Scheduler};
use crate::shape::Shape;

impl Runtime {
    /// Predicts what [`composite`](Self::composite) would do, at the granularity of the grid's devices. It
    /// allocates nothing, and computes on the calling thread.
    pub fn evaluate<T: Element>(
        &self,
        shape: impl Into<Shape>,
        grid: &PlaceGrid,
        partition: &Partition,
    ) -> Result<Placement> {
        evaluate(self.scheduler(), shape.into().axes(), size_of::<T>(), grid, partition)
    }

    /// Zeroed data in one address range, each block of which lies in the memory of the place that owns most
    /// of it. Tasks use it there, with no copy, on every device that can reach all of those places.
    ///
    /// It counts towards their budgets, and is never evicted. On the host a guard gets a copy, as always.
    ///
    /// Blocks on the host lie on the NUMA node that is nearest to the grid's first GPU. A GPU with no virtual
    /// memory management makes this [`Unsupported`](ErrorKind::Unsupported).
    pub async fn composite<T: Element>(
        &self,
        shape: impl Into<Shape>,
        grid: &PlaceGrid,
        partition: &Partition,
    ) -> Result<Data<T>> {
        let shape = shape.into();
        let (array, len) = self.composite_array(shape.clone(), size_of::<T>(), grid, partition).await?;
        Ok(Data::new(array, shape, len))
    }

    /// Also returns the number of elements, which have `size` bytes.
    pub(crate) async fn composite_array(
        &self,
        shape: Shape,
        size: usize,
        grid: &PlaceGrid,
        partition: &Partition,
    ) -> Result<(Arc<ArrayView>, usize)> {
        let (grid, partition) = (grid.clone(), partition.clone());
        self.scheduler().check_open()?;
        let len = shape.elements(size)?;
        let made = self.scheduler().on_worker(move |scheduler| {
            let placement = evaluate(scheduler, shape.axes(), size, &grid, &partition)?;
            Ok((allocate(scheduler, len * size, &grid, placement)?, len))
        });
        made.await
    }
}

impl<T> Data<T> {
    /// Where the blocks of the whole array lie, if it is [composite](Runtime::composite).
    pub fn placement(&self) -> Option<&Placement> {
        self.view().anchor()?.placement.as_ref()
    }
}

/// The memory of each position.
fn sites(scheduler: &Scheduler, grid: &PlaceGrid) -> Result<Vec<Site>> {
    let spots = grid.places().iter().map(|place| place.definite(scheduler));
    spots.map(|target| target.map(|target| target.data.map_or(target.site(), Into::into))).collect()
}

fn devices(sites: &[Site]) -> impl Iterator<Item = usize> + Clone {
    sites.iter().filter_map(|site| site.device())
}

pub(crate) fn evaluate(
    scheduler: &Scheduler,
    shape: &[usize],
    size: usize,
    grid: &PlaceGrid,
    partition: &Partition,
) -> Result<Placement> {
    let sites = sites(scheduler, grid)?;
    let mut granularity = 0;
    for device in devices(&sites).chain(devices(&sites).next().is_none().then_some(0)) {
        granularity = scheduler.engines[device].driver.granularity()?.max(granularity);
    }
    partition.evaluate(shape, grid.shape(), size, granularity)
}

/// Blocks.
fn allocate(
    scheduler: &Arc<Scheduler>,
    bytes: usize,
    grid: &PlaceGrid,
    placement: Placement,
) -> Result<Arc<ArrayView>> {
    if placement.is_replicated() {
        return Err(Error::invalid(
            "replicated data cannot be one address range; freeze ordinary data, which is copied to each device that reads it",
        ));
    }
    let sites = sites(scheduler, grid)?;
    let reach = devices(&sites)
        .fold(u64::MAX >> (64 - scheduler.devices.len()), |reach, owner| reach & scheduler.reach[owner]);
    if let Some(apart) = devices(&sites).find(|device| reach & 1 << device == 0) {
        let message = format!(
            "{} cannot reach the memory of the grid's other devices; use ordinary data",
            scheduler.devices[apart]
        );
        return Err(Error::new(ErrorKind::Unsupported, message));
    }
    let device = devices(&sites).next().unwrap_or(0);

    let (mut charges, mut totals) = (Vec::new(), Vec::<(Site, usize)>::new());
    for (&site, &bytes) in sites.iter().zip(placement.bytes_per_position()).filter(|&(_, &bytes)| bytes > 0) {
        match totals.iter_mut().find(|(known, _)| *known == site) {
            Some((_, total)) => *total += bytes,
            None => totals.push((site, bytes)),
        }
    }
    for (site, bytes) in totals {
        charges.push(scheduler.charge(site, bytes)?);
    }
    let ordinal = |device: usize| scheduler.devices[device].ordinal();
    let runs: Vec<_> = placement
        .runs()
        .map(|run| (sites[run.position()].device().map(ordinal), run.bytes().len()))
        .collect();
    let users: Vec<_> =
        (0..scheduler.devices.len()).filter(|device| reach & 1 << device != 0).map(ordinal).collect();
    let buffer = (bytes > 0)
        .then(|| Buffer::mapped(&scheduler.engines[device].driver, &runs, &users, charges))
        .transpose()?;
    buffer.iter().try_for_each(|buffer| scheduler.engines[device].memory.scrub(buffer.address(), bytes))?;
    Ok(ArrayView::anchored(
        scheduler,
        bytes,
        buffer,
        false,
        Anchor::new(device, reach, Some(placement), None),
    ))
}
