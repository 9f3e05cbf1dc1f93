//! Arrays in the caller's memory, whose contents go back there.

use std::sync::Arc;

use crate::error::{Error, Result};
use crate::flow::{Flow, Task};
use crate::order::Mode;
use crate::place::Place;
use crate::schedule::{ArrayView, Uses, Work};

/// A flow at the place of a borrowed array's own memory, which is never refused as overloaded.
pub(crate) fn flow_at_home(array: &ArrayView) -> Result<Flow> {
    let scheduler = array.owner().ok_or_else(|| Error::invalid("the data has no runtime"))?;
    scheduler.check_process()?;
    let home = array.first_anchor().map_or_else(Place::host, |anchor| Place::device(anchor.device));
    Ok(Flow::new(scheduler).on(home).with_room(1))
}

/// Brings the array's contents into its own memory, behind its tasks.
#[track_caller]
pub(crate) fn write_back(array: &Arc<ArrayView>) -> Result<Task> {
    let (flow, mut uses) = (flow_at_home(array)?, Uses::default());
    uses.push(array, Mode::Read);
    flow.submit(flow.origin("write back", || Ok(()))?, &uses, Work::WriteBack)
}
