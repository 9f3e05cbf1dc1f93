//! A user's function from elements to grid coordinates, whose answers are all checked.

use std::fmt;
use std::panic::{AssertUnwindSafe, catch_unwind};
use std::sync::Arc;

use super::coordinates::{Space, contains, index};
use crate::error::{BoxError, Error, ErrorKind, Result};

type Ask = dyn Fn(&Space, &[usize]) -> Result<usize> + Send + Sync;

#[derive(Clone)]
pub(super) struct Mapper(Arc<Ask>);

impl Mapper {
    pub fn new<C: AsRef<[usize]>>(
        mapper: impl Fn(&[usize], &[usize], &[usize]) -> Result<C, BoxError> + Send + Sync + 'static,
    ) -> Self {
        Self(Arc::new(move |Space { shape, grid }, element| {
            let answer = mapper(element, shape, grid).map_err(Error::from_user)?;
            let answer = answer.as_ref();
            if contains(grid, answer) {
                return Ok(index(grid, answer));
            }
            Err(Error::invalid(format!(
                "it answered {answer:?}, outside the grid {grid:?}; give each grid axis a coordinate below \
                 its extent"
            )))
        }))
    }

    pub fn owner(&self, space: &Space, element: &[usize]) -> Result<usize> {
        catch_unwind(AssertUnwindSafe(|| self.0(space, element)))
            .unwrap_or_else(|panic| Err(Error::from_panic(panic)))
            .map_err(|error| {
                let context = format!("the partition's mapper failed for the element {element:?}");
                error.reclassify(ErrorKind::InvalidInput, context)
            })
    }
}

impl fmt::Debug for Mapper {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_tuple("Mapper").finish_non_exhaustive()
    }
}
