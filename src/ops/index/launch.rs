//! Submitting a planned get or set, behind the check of its indices.

use std::sync::Arc;

use super::plan::Planned;
use crate::data::Data;
use crate::error::Result;
use crate::flow::{Flow, Task};
use crate::kernel::call::Packer;
use crate::moves::pieces::Batches;
use crate::order::Mode;
use crate::schedule::{Origin, Use, UseList};
use crate::{Call, Grid, Kernel};

impl Planned {
    /// A call whose arguments are `arrays`, the plan and then `rest`.
    ///
    /// # Safety
    /// Those are the kernel's parameters, and the plan was made for these arrays.
    pub unsafe fn call<'a>(
        &'a self,
        kernel: Kernel,
        arrays: &[(&'a Data<u8>, Mode)],
        rest: &[u64],
    ) -> Call<'a> {
        let mut packer = Packer::new(kernel);
        arrays.iter().for_each(|&(array, mode)| packer.data(array, mode));
        // SAFETY: by the caller's promise, with what follows.
        let mut call = unsafe { packer.checked() };
        // This allocates once, where the declaration's own function would push word by word.
        let first = call.words.len();
        call.words.extend_from_slice(bytemuck::cast_slice(std::slice::from_ref(&self.plan)));
        call.words.extend_from_slice(rest);
        let far = self.far.iter().map(|(view, word)| Use::new(view, Mode::Read, (first + word) as u32));
        call.arguments.extend(far);
        call
    }

    pub fn grid(&self, batches: Batches) -> Grid {
        self.plan.pieces.grid(self.plan.low_bits, batches)
    }

    #[track_caller]
    pub fn launch(&self, flow: &Flow, origin: Origin<'_>, call: Call<'_>, grid: Grid) -> Result<Task> {
        let Some(check) = &self.check else { return flow.launch(call, grid) };
        // So that the check is not submitted alone.
        let earlier =
            call.arguments.iter().copied().filter(|used| !Arc::ptr_eq(used.view, check.verdict.view()));
        flow.check_data(&UseList::from_iter(earlier))
            .map_err(|error| error.in_task(origin.label, "was refused"))?;

        let whole = flow.reserve_now(origin, 2)?;
        let (check, check_grid) = check.call();
        whole.launch(check, check_grid)?;
        // With no blocks it would not count as writing its output, which has to fail with the check.
        whole.launch(call, if grid.is_empty() { Grid::new(1, 32) } else { grid })
    }
}
