//! The memory of one array, at each site.

use std::collections::BTreeMap;
use std::ops::Range;

use smallvec::SmallVec;

use crate::backend::Address;
use crate::memory::Buffer;
use crate::order::{Region, Site, covers, meet};

/// Memory for a range of the array's bytes.
pub(crate) struct Block {
    pub site: Site,
    pub range: Range<usize>,
    pub buffer: Buffer,
    /// The tasks that have its address, and have not left their tickets yet.
    pub holds: u32,
    /// The device's clock at its last use.
    pub used: u64,
    /// It is being evicted, and takes no new holds.
    pub leaving: bool,
}

impl Block {
    pub fn new(site: Site, range: Range<usize>, buffer: Buffer, used: u64) -> Self {
        Self { site, range, buffer, holds: 0, used, leaving: false }
    }

    /// Where the array's byte at `offset` lies.
    #[inline]
    pub fn address(&self, offset: usize) -> Address {
        self.buffer.address() + (offset - self.range.start) as Address
    }
}

/// Those of one site do not overlap, and the host's is always the whole array.
#[derive(Default)]
pub(crate) struct Blocks {
    /// Those of the whole array.
    whole: SmallVec<[Block; 2]>,
    /// The others, by their site and first byte.
    parts: BTreeMap<(Site, usize), Block>,
    /// How often each range has been asked to stay on a device, by its site, start and end.
    kept: BTreeMap<(Site, usize, usize), u32>,
}

impl Blocks {
    /// The array has `size` bytes.
    pub fn add(&mut self, block: Block, size: usize) {
        if block.range.len() == size {
            self.whole.push(block);
        } else {
            self.parts.insert((block.site, block.range.start), block);
        }
    }

    pub fn remove(&mut self, site: Site, start: usize) -> Option<Block> {
        let whole = self.whole.iter().position(|block| block.site == site);
        whole.map(|at| self.whole.swap_remove(at)).or_else(|| self.parts.remove(&(site, start)))
    }

    /// The site's block that has all of `bytes`.
    pub fn covering(&mut self, site: Site, bytes: &Range<usize>) -> Option<&mut Block> {
        self.of(site, &Region::flat(bytes.clone()))
    }

    /// The same for a region, whose extent matters only among parts.
    #[inline(always)]
    pub fn of(&mut self, site: Site, region: &Region) -> Option<&mut Block> {
        let Self { whole, parts, .. } = self;
        whole.iter_mut().find(|block| block.site == site).or_else(|| part_covering(parts, site, region))
    }

    /// The site's block that begins at `start`.
    pub fn at(&mut self, site: Site, start: usize) -> Option<&mut Block> {
        self.covering(site, &(start..start + 1)).filter(|block| block.range.start == start)
    }

    /// The site's blocks that have any of `bytes`.
    pub fn meeting(&self, site: Site, bytes: Range<usize>) -> impl Iterator<Item = &Block> {
        let parts = self.parts.range((site, 0)..(site, bytes.end)).rev().map(|(_, block)| block);
        self.whole
            .iter()
            .filter(move |block| block.site == site)
            .chain(parts.take_while(move |it| meet(&it.range, &bytes)))
    }

    /// Takes out any one of them.
    #[inline]
    pub fn pop(&mut self) -> Option<Block> {
        self.whole.pop().or_else(|| self.parts.pop_last().map(|(_, block)| block))
    }

    /// Whether the site has no block at all.
    #[inline]
    pub fn has_none(&self, site: Site) -> bool {
        self.whole.iter().all(|block| block.site != site)
            && (self.parts.is_empty() || self.meeting(site, 0..usize::MAX).next().is_none())
    }

    /// Adds a request that `bytes` stay at the site, or takes one back.
    pub fn keep(&mut self, site: Site, bytes: Range<usize>, change: i32) {
        let key = (site, bytes.start, bytes.end);
        match self.kept.remove(&key).unwrap_or(0).saturating_add_signed(change) {
            0 => {}
            count => _ = self.kept.insert(key, count),
        }
    }

    pub fn keeps(&self) -> u32 {
        self.kept.values().sum()
    }

    /// A block that has only some of a kept range has to make way for one that has it all.
    pub fn is_kept(&self, site: Site, block: &Range<usize>) -> bool {
        self.kept.range((site, block.start, 0)..(site, block.end, 0)).any(|(&(.., end), _)| end <= block.end)
    }
}

#[inline(never)]
fn part_covering<'a>(
    parts: &'a mut BTreeMap<(Site, usize), Block>,
    site: Site,
    region: &Region,
) -> Option<&'a mut Block> {
    let (_, block) = parts.range_mut((site, 0)..=(site, region.start)).next_back()?;
    covers(&block.range, &region.extent()).then_some(block)
}
