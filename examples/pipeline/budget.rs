//! Bounds memory by size, which a count of images in flight cannot do.

use tokio::sync::{Semaphore, SemaphorePermit};

use crate::Result;

/// An amount that the images in flight share.
pub struct Budget {
    free: Semaphore,
    shared: u32,
    largest: u64,
    unit: &'static str,
}

impl Budget {
    /// An image that needs more than `shared` runs alone, and one above `largest` is refused.
    pub fn new(shared: u32, largest: u64, unit: &'static str) -> Self {
        Self { free: Semaphore::new(shared as usize), shared, largest, unit }
    }

    /// Waits until `amount` is free, and holds it until the permit is dropped.
    pub async fn take(&self, amount: u64) -> Result<SemaphorePermit<'_>> {
        if amount > self.largest {
            return Err(format!("it has {amount} {}, and the limit is {}", self.unit, self.largest).into());
        }
        Ok(self.free.acquire_many(amount.min(self.shared.into()) as u32).await?)
    }
}
