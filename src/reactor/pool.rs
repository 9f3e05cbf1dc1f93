//! The streams of one timeline, and the lanes that are made of them.

use super::Timeline;
use super::batch::Batches;
use super::lane::{Class, Lane, MORE, NUMBERS};
use super::lengths::Cost;
use crate::backend::{Priority, Stream};
use crate::error::Result;

impl Timeline {
    pub(super) fn make_streams(&self) -> Result<()> {
        for class in Class::ALL {
            for lane in class.lanes() {
                let stream = self.driver.create_stream(class.priority())?;
                let position = (class, lane - class.lanes().start);
                self.lanes.push(Box::new(Lane::new(self.first_lane + lane, position, stream)));
            }
        }
        for priority in [Priority::Low, Priority::Normal, Priority::High] {
            for _ in 0..MORE[priority as usize] {
                let stream = self.driver.create_stream(priority)?;
                self.unused.lock()[priority as usize].push(stream);
            }
        }
        Ok(())
    }

    /// That of its engine.
    #[inline(always)]
    pub(super) fn index(&self) -> usize {
        self.first_lane / NUMBERS
    }

    pub(super) fn lanes(&self) -> impl Iterator<Item = &Lane> + Clone {
        self.lanes.iter().map(|lane| &**lane)
    }

    pub(super) fn lanes_of(&self, class: Class) -> impl Iterator<Item = &Lane> {
        self.lanes().filter(move |lane| lane.class == class)
    }

    #[inline(always)]
    pub(super) fn lane(&self, index: usize) -> &Lane {
        &self.lanes[index]
    }

    /// The lane with this number in the runtime, if it is one of these.
    #[inline(always)]
    pub(super) fn lane_numbered(&self, number: usize) -> Option<&Lane> {
        self.lanes.get(number.wrapping_sub(self.first_lane)).map(|lane| &**lane)
    }

    /// One more lane for work of this cost, if a stream is left for it.
    pub(super) fn add_lane(&self, class: Class, cost: &Cost) -> Option<&Lane> {
        let mut unused = self.unused.lock();
        let (streams, position) = (&mut unused[class.priority() as usize], self.lanes_of(class).count());
        let (is_compute, is_last) = (matches!(class, Class::Compute(_)), streams.len() == 1);
        let only_short = is_last || position + 1 == class.most();
        let allowed = position < class.most() && (is_compute || !is_last) && !(only_short && cost.is_long());
        let (stream, index) = (streams.pop_if(|_| allowed)?, self.lanes.count());
        let mut lane = Lane::new(self.first_lane + index, (class, position), stream);
        lane.only_short = only_short;
        self.lanes.push(Box::new(lane));
        Some(self.lane(index))
    }

    pub fn take_spare(&self) -> Result<Stream> {
        let spare = self.spares.lock().pop();
        let unused = || {
            let streams = &mut self.unused.lock()[Priority::Normal as usize];
            (streams.len() > 1).then(|| streams.pop()).flatten()
        };
        spare.or_else(unused).map_or_else(|| self.driver.create_stream(Priority::Normal), Ok)
    }

    pub fn give_spare(&self, stream: Stream) {
        self.spares.lock().push(stream);
    }

    pub(super) fn streams(&self) -> Vec<Stream> {
        let sides = Vec::from_iter(self.batches.iter().flat_map(Batches::streams));
        self.lanes().map(|lane| lane.stream).chain(sides).chain(self.spares.lock().iter().copied()).collect()
    }
}
