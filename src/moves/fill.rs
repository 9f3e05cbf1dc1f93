//! Fills.

use std::mem::offset_of;
use std::sync::Arc;

use bytemuck::{Pod, Zeroable};

use super::pieces::{Divisor, FILL_BATCHES, Pieces};
use crate::data::{Data, Element};
use crate::error::Result;
use crate::flow::{Flow, Task};
use crate::order::Mode;
use crate::schedule::{ArrayView, Use};
use crate::{Call, Module};

const NEAR_WORDS: usize = 16;

/// The bytes of an element, repeated so far that three words can be read from the word of any of them.
#[derive(Clone, Copy, Pod, Zeroable)]
#[repr(C)]
pub(crate) struct Pattern {
    period: Divisor,
    /// The address of the words, if they do not fit into `near`.
    far: u64,
    near: [u64; NEAR_WORDS],
}

impl Pattern {
    /// The twins' side: repeats the element over `to`, which holds a whole number of them.
    ///
    /// # Safety
    /// The pattern is an argument of the twin that is running.
    pub unsafe fn write(&self, to: &mut [u8]) {
        let element = match self.far {
            0 => &bytemuck::bytes_of(&self.near)[..self.period.value],
            // SAFETY: it is the address of the value's data, which the task reads.
            far => unsafe { std::slice::from_raw_parts(far as *const u8, self.period.value) },
        };
        let mut done = element.len();
        to[..done].copy_from_slice(element);
        while done < to.len() {
            let more = done.min(to.len() - done);
            to.copy_within(..more, done);
            done += more;
        }
    }
}

/// An element on its way to a kernel.
pub(crate) struct Value {
    pub pattern: Pattern,
    far: Option<Data<u64>>,
}

impl Value {
    pub fn new(element: &[u8]) -> Self {
        let element = if element.is_empty() { &[0] } else { element };
        let repeat = |words: &mut [u64]| {
            let bytes = bytemuck::cast_slice_mut::<_, u8>(words).iter_mut();
            bytes.zip(element.iter().cycle()).for_each(|(byte, &value)| *byte = value);
        };
        let mut pattern = Pattern { period: Divisor::new(element.len()), ..Pattern::zeroed() };
        let words = element.len().div_ceil(8) + 2;
        if let Some(near) = pattern.near.get_mut(..words) {
            repeat(near);
            return Self { pattern, far: None };
        }
        let mut far = vec![0; words];
        repeat(&mut far);
        Self { pattern, far: Some(Data::from(far).named("the value")) }
    }

    /// Completes a call whose last argument is the pattern.
    pub fn attach<'a>(&'a self, call: &mut Call<'a>) {
        let slot = call.words.len() - (size_of::<Pattern>() - offset_of!(Pattern, far)) / 8;
        call.arguments.extend(self.far.iter().map(|far| Use::new(far.view(), Mode::Read, slot as u32)));
    }
}

crate::kernel! {
    // SAFETY: it stays below the length. Only this file calls it, with a pattern that is attached.
    unsafe fn fill(to: &out [u8], pattern: Pattern);
    cuda = Module::built_in(include_str!("../ptx/fill.ptx"));
    // SAFETY: this is that twin.
    host = |to, pattern| unsafe { pattern.write(to) };
}

impl Flow {
    /// Overwrites every element of `data` with `value`.
    ///
    /// ```
    /// # #[tokio::main] async fn main() -> cutask::Result<()> {
    /// let flow = cutask::Runtime::new().await?.flow();
    /// let pixels = cutask::Data::<[u8; 3]>::unwritten([2, 2])?;
    /// flow.fill(&pixels, [255, 128, 0])?;
    /// assert_eq!(*pixels.read().await?, [[255, 128, 0]; 4]);
    /// # Ok(()) }
    /// ```
    #[track_caller]
    pub fn fill<T: Element>(&self, data: &Data<T>, value: T) -> Result<Task> {
        self.fill_view(data.view(), bytemuck::bytes_of(&value))
    }

    #[track_caller]
    pub(crate) fn zero_view(&self, view: &Arc<ArrayView>) -> Result<Task> {
        self.fill_view(view, &[0])
    }

    #[track_caller]
    pub(crate) fn fill_view(&self, view: &Arc<ArrayView>, element: &[u8]) -> Result<Task> {
        let (to, value) = (Data::bytes_of(view), Value::new(element));
        let mut call = fill(&to, value.pattern);
        value.attach(&mut call);
        self.launch(call, Pieces::new(1, to.len()).grid(0, FILL_BATCHES))
    }
}
