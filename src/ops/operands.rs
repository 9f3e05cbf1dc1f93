//! Checks of an operation's data, made before any of its launches.

use smallvec::SmallVec;

use crate::data::Data;
use crate::error::{Error, Result};
use crate::flow::Flow;
use crate::order::Mode;
use crate::schedule::{ArrayView, Use, check_aliases, no_contents};

pub(super) fn check_shapes(names: [&str; 2], shapes: [&[usize]; 2]) -> Result<()> {
    let ([one, other], [ours, theirs]) = (names, shapes);
    if ours == theirs {
        return Ok(());
    }
    Err(Error::invalid(format!(
        "`{one}` has the shape {ours:?}, but `{other}` has {theirs:?}; make them equal, as with `Data::reshape`"
    )))
}

pub(super) fn check_single(name: &str, len: usize) -> Result<()> {
    match len {
        1 => Ok(()),
        _ => Err(Error::invalid(format!("`{name}` has {len} elements; give it data of one"))),
    }
}

impl Flow {
    /// Fails if a task with these uses would be refused.
    pub(super) fn check_operands(&self, operands: &[(&Data<u8>, Mode)]) -> Result<()> {
        operands.iter().try_for_each(|(data, mode)| self.check_use(data.view(), *mode))?;
        let uses: SmallVec<[_; 3]> =
            operands.iter().map(|(data, mode)| Use::new(data.view(), *mode, 0)).collect();
        check_aliases(&uses)
    }

    pub(super) fn check_use(&self, view: &ArrayView, mode: Mode) -> Result<()> {
        view.check_owner(self.scheduler())?;
        let blank = mode.reads() && self.recorder().is_none() && !view.is_promised();
        if blank { Err(no_contents(view)) } else { Ok(()) }
    }
}
