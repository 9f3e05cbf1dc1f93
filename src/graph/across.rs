//! Tasks that run once for each place of a grid.

use std::sync::Arc;

use crate::error::Result;
use crate::flow::{Flow, Task};
use crate::place::{PlaceGrid, Position};

impl Flow {
    /// Calls `body` for each position of the grid, with a flow at its place, and submits all their tasks or,
    /// if one is refused, none. The future completes when all have.
    ///
    /// The flow records, so `body` can do what [`record`](Self::record) allows. Its tasks are ordered by their
    /// data as any others: positions that write parts of their own run side by side.
    ///
    /// ```
    /// # #[tokio::main] async fn main() -> cutask::Result<()> {
    /// use cutask::{Data, Place, PlaceGrid, Runtime};
    ///
    /// let flow = Runtime::new().await?.flow();
    /// let (grid, x) = (PlaceGrid::line([Place::device(0), Place::host()])?, Data::unwritten(5)?);
    /// flow.across(&grid, |flow, at| flow.fill(&x.rows(at.block(5))?, at.index()))?.await?;
    /// assert_eq!(*x.read().await?, [0, 0, 0, 1, 1]);
    /// # Ok(()) }
    /// ```
    #[track_caller]
    pub fn across<R>(
        &self,
        grid: &PlaceGrid,
        mut body: impl FnMut(&Flow, Position<'_>) -> Result<R>,
    ) -> Result<Task> {
        let scheduler = Arc::as_ref(self.scheduler());
        self.origin("across", || {
            grid.places().iter().try_for_each(|place| place.definite(scheduler).map(drop))
        })?;
        self.all_or_none("across", |flow| {
            grid.positions().try_for_each(|at| body(&flow.on(at.place()), at).map(drop))
        })
    }
}
