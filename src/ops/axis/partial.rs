//! The twins' side of `partial.h`: elements as words, and their order.

use bytemuck::{Pod, Zeroable};

use crate::ops::number::Type;
use crate::ops::reduce::Op;

/// A sum, or a key with its position along the axis.
#[derive(Clone, Copy, Pod, Zeroable)]
#[repr(C)]
pub(super) struct Partial {
    pub word: u64,
    pub index: u64,
}

impl Partial {
    /// The best has the least.
    pub fn rank(&self) -> (u64, u64) {
        (!self.word, self.index)
    }
}

/// `Keys` in reduce.h. The element with the highest key wins, and NaN has the highest of all.
pub(super) struct Keys {
    sign: u64,
    flip: u64,
    magnitude: u64,
    infinity: u64,
}

impl Keys {
    pub fn new(op: Op, element: Type) -> Self {
        let sign = 1 << (8 * element.width() - 1);
        let flip =
            if element.is_signed() { sign } else { 0 } ^ if op == Op::Min { sign | (sign - 1) } else { 0 };
        let infinity = match element {
            Type::F16 => 0x7c00,
            Type::Bf16 => 0x7f80,
            Type::F32 => 0x7f80_0000,
            Type::F64 => 0x7ff << 52,
            _ => 0,
        };
        Self { sign, flip, magnitude: if infinity == 0 { 0 } else { sign - 1 }, infinity }
    }

    pub fn key(&self, bits: u64) -> u64 {
        if bits & self.magnitude > self.infinity {
            self.sign | self.magnitude
        } else {
            self.unfold(bits) ^ self.flip
        }
    }

    pub fn element(&self, key: u64) -> u64 {
        self.unfold(key ^ self.flip)
    }

    /// Negative floats count down.
    fn unfold(&self, bits: u64) -> u64 {
        bits ^ if bits & self.sign == 0 { 0 } else { self.magnitude }
    }
}

pub(super) fn load(from: &[u8], at: usize, width: usize) -> u64 {
    let bytes = &from[at * width..][..width];
    match width {
        1 => bytes[0].into(),
        2 => bytemuck::pod_read_unaligned::<u16>(bytes).into(),
        4 => bytemuck::pod_read_unaligned::<u32>(bytes).into(),
        _ => bytemuck::pod_read_unaligned(bytes),
    }
}

pub(super) fn store(to: &mut [u8], at: usize, width: usize, word: u64) {
    to[at * width..][..width].copy_from_slice(&word.to_le_bytes()[..width]);
}
