//! Collections of data, and selections within data.

use cutask::dynamic;
use cutask::{InputList, Select};
use pyo3::prelude::*;
use pyo3::types::{PyDict, PyInt, PyList, PySlice, PyTuple};

use crate::convert::{arguments, count, wrong};
use crate::data::Data;
use crate::error::{Result, invalid};
use crate::helper;

const MAX_DEPTH: usize = 32;

/// Data, or a list, tuple or dict of such things.
pub enum Tree {
    Leaf(dynamic::Data),
    Branches(Vec<(String, Tree)>),
}

arguments! {
    Inputs(Tree) = |object| Tree::of(object, 0);
}

impl Tree {
    fn of(object: &Bound<'_, PyAny>, depth: usize) -> Result<Self> {
        let branch = |name: String, item: Bound<'_, PyAny>| Ok((name, Self::of(&item, depth + 1)?));
        let branches: Result<_> = if let Ok(data) = object.cast::<Data>() {
            return Ok(Self::Leaf(data.get().core()?.clone()));
        } else if depth == MAX_DEPTH {
            Err(invalid(format!("the inputs nest more than {MAX_DEPTH} deep, or contain themselves")))
        } else if let Ok(named) = object.cast::<PyDict>() {
            named.copy()?.iter().map(|(name, item)| branch(name.str()?.to_string(), item)).collect()
        } else if object.is_instance_of::<PyList>() || object.is_instance_of::<PyTuple>() {
            object.try_iter()?.enumerate().map(|(index, item)| branch(index.to_string(), item?)).collect()
        } else {
            Err(wrong(object, "`Data`, or a list, tuple or dict of it"))
        };
        branches.map(Self::Branches)
    }
}

impl cutask::Inputs for Tree {
    fn visit<'a>(&'a self, list: &mut InputList<'a>) {
        match self {
            Self::Leaf(data) => data.visit(list),
            Self::Branches(branches) => branches.iter().for_each(|(name, tree)| list.add(name, tree)),
        }
    }
}

/// One choice for the first axis of `data`, or a tuple with a choice for each of its first axes.
pub fn selection(object: &Bound<'_, PyAny>, data: &dynamic::Data) -> Result<Vec<Select>> {
    // The core refuses a choice too many.
    let axes = data.shape().iter().copied().chain(std::iter::repeat(0));
    match object.cast::<PyTuple>() {
        Ok(all) => all.iter().zip(axes).map(|(one, len)| select(&one, len)).collect(),
        Err(_) => axes.take(1).map(|len| select(object, len)).collect(),
    }
}

fn select(object: &Bound<'_, PyAny>, len: usize) -> Result<Select> {
    if let Ok(list) = object.cast::<Data>() {
        return Ok(list.get().core()?.as_indices()?);
    }
    if object.is_exact_instance_of::<PyInt>() {
        return count(object).map(Select::from);
    }
    if let Ok(slice) = object.cast::<PySlice>() {
        let chosen = slice.indices(len.try_into().unwrap_or(isize::MAX));
        let chosen =
            chosen.map_err(|_| wrong(object, "a slice of whole numbers, with a step that is not 0"))?;
        let range = match chosen.step {
            _ if chosen.slicelength == 0 => 0..0,
            1.. => chosen.start..chosen.stop,
            _ => chosen.stop + 1..chosen.start + 1,
        };
        return Ok(Select::step(range.start as usize..range.end as usize, chosen.step));
    }
    let indices = helper!(object.py(), "cutask._arrays", "indices")?.call1((object,))?;
    match indices.is_instance_of::<PyInt>() {
        true => count(&indices).map(Select::from),
        false => Ok(pyo3::buffer::PyBuffer::<usize>::get(&indices)?.to_vec(object.py())?.into()),
    }
}
