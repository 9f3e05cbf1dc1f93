//! Reductions along an axis on the CPU, in the same passes as on a GPU.

use half::{bf16, f16};

use super::partial::{Keys, Partial, load, store};
use super::plan::Plan;
use crate::ops::number::Type;
use crate::ops::reduce::Op;

/// So many columns are reduced side by side.
const COLUMNS: usize = 1024;

pub(super) fn first(plan: Plan, x: &[u8], out: &mut [u8]) {
    let (keys, width) = (Keys::new(plan.op, plan.element), plan.element.width());
    let word = |bits: u64| match plan.element {
        _ if plan.op != Op::Sum => keys.key(bits),
        Type::F16 => f16::from_bits(bits as u16).to_f64().to_bits(),
        Type::Bf16 => bf16::from_bits(bits as u16).to_f64().to_bits(),
        Type::F32 => f64::from(f32::from_bits(bits as u32)).to_bits(),
        _ => bits,
    };
    plan.reduce(|at, index| Partial { word: word(load(x, at, width)), index: index as u64 }, out);
}

pub(super) fn second(plan: Plan, partials: &[Partial], out: &mut [u8]) {
    plan.reduce(|at, _| partials[at], out);
}

impl Plan {
    /// `read` is given a position in the input, and the one along the axis.
    fn reduce(&self, read: impl Fn(usize, usize) -> Partial, out: &mut [u8]) {
        let (segments, mut totals) = (self.segments as usize, Vec::new());
        for (row, segment) in (0..self.outer).flat_map(|row| (0..segments).map(move |it| (row, it))) {
            for first in (0..self.inner).step_by(COLUMNS) {
                totals.resize(COLUMNS.min(self.inner - first), Partial { word: 0, index: u64::MAX });
                for index in segment * self.segment..self.len.min((segment + 1) * self.segment) {
                    for (total, at) in totals.iter_mut().zip((row * self.len + index) * self.inner + first..)
                    {
                        *total = self.merge(*total, read(at, index));
                    }
                }
                for (total, at) in totals.drain(..).zip((row * segments + segment) * self.inner + first..) {
                    self.write(total, at, out);
                }
            }
        }
    }

    fn merge(&self, a: Partial, b: Partial) -> Partial {
        match self.element {
            _ if self.op != Op::Sum => std::cmp::min_by_key(a, b, Partial::rank),
            Type::F16 | Type::Bf16 | Type::F32 | Type::F64 => {
                Partial { word: (f64::from_bits(a.word) + f64::from_bits(b.word)).to_bits(), ..a }
            }
            _ => Partial { word: a.word.wrapping_add(b.word), ..a },
        }
    }

    fn write(&self, total: Partial, at: usize, out: &mut [u8]) {
        let (width, word) = match self.element {
            _ if self.segments > 1 => return bytemuck::cast_slice_mut(out)[at] = total,
            _ if self.index_bytes > 0 => (self.index_bytes as usize, total.index),
            element if self.op != Op::Sum => {
                (element.width(), Keys::new(self.op, element).element(total.word))
            }
            Type::F16 | Type::Bf16 | Type::F32 => (4, (f64::from_bits(total.word) as f32).to_bits().into()),
            element => (element.width(), total.word),
        };
        store(out, at, width, word);
    }
}
