//! Arguments that stand for data by its address.

use std::fmt;
use std::sync::Arc;

use crate::schedule::ArrayView;

/// A value that has the address of some data in it, such as a texture object or a tensor map, from
/// [`Flow::make_descriptor`](crate::Flow::make_descriptor). A clone is the same descriptor.
///
/// A kernel declares it as `&Descriptor<H>` if it reads the data through it, or as `&mut Descriptor<H>` if it also
/// writes. It is given the `H`, and is ordered by the data.
#[derive(Clone)]
pub struct Descriptor<H> {
    pub(crate) value: H,
    pub(crate) data: Arc<ArrayView>,
    /// Each launch reads this array, so that its memory's owner is dropped behind the last.
    pub(crate) owner: Arc<ArrayView>,
}

impl<H> fmt::Debug for Descriptor<H> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Descriptor").field("data", &self.data.describe()).finish_non_exhaustive()
    }
}
