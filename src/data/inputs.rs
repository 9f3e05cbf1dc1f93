//! Collections of data that are bound or copied together.

use std::collections::{BTreeMap, HashMap};
use std::fmt::{self, Display, Write};

use super::{Data, Element, Untyped};
use crate::error::{Error, Result};

/// One [`Data`] or several, for [`Graph::bind`](crate::Graph::bind) and [`Flow::copy`](crate::Flow::copy):
/// a tuple, a `Vec`, a map, or a struct that implements this.
///
/// ```
/// use cutask::{Data, InputList, Inputs};
///
/// struct Batch {
///     tokens: Data<u32>,
///     masks: Vec<Data<u8>>,
/// }
///
/// impl Inputs for Batch {
///     fn visit<'a>(&'a self, list: &mut InputList<'a>) {
///         list.add("tokens", &self.tokens);
///         list.add("masks", &self.masks);
///     }
/// }
/// ```
pub trait Inputs {
    /// Adds each part to the list.
    fn visit<'a>(&'a self, list: &mut InputList<'a>);
}

/// The data of some [`Inputs`], each under the path of names that leads to it.
pub struct InputList<'a> {
    path: String,
    found: Vec<Input<'a>>,
}

pub(crate) struct Input<'a> {
    path: String,
    pub data: Untyped<'a>,
}

impl<'a> InputList<'a> {
    /// Adds a part, by a name that no other part has. Parts are matched by name, and errors use it.
    pub fn add<I: Inputs + ?Sized>(&mut self, name: impl Display, part: &'a I) {
        let outer = self.path.len();
        let _ = write!(self.path, "{}{name}", if outer == 0 { "" } else { "." });
        part.visit(self);
        self.path.truncate(outer);
    }

    pub(crate) fn push(&mut self, data: Untyped<'a>) {
        self.found.push(Input { path: self.path.clone(), data });
    }

    fn of<I: Inputs + ?Sized>(inputs: &'a I) -> Result<Vec<Input<'a>>> {
        let mut list = Self { path: String::new(), found: Vec::new() };
        inputs.visit(&mut list);
        list.found.sort_by(|a, b| a.path.cmp(&b.path));
        match list.found.windows(2).find(|pair| pair[0].path == pair[1].path) {
            Some(pair) => Err(Error::invalid(format!(
                "two inputs are called `{}`; give each its own name",
                pair[0].path
            ))),
            None => Ok(list.found),
        }
    }
}

impl fmt::Debug for InputList<'_> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_list().entries(self.found.iter().map(|input| &input.path)).finish()
    }
}

impl Input<'_> {
    pub fn describe(&self) -> String {
        match (self.path.as_str(), self.data.view.name()) {
            ("", _) => self.data.view.describe(),
            (path, None) => format!("input `{path}`"),
            (path, Some(name)) => format!("input `{path}` (`{name}`)"),
        }
    }
}

/// Matches the data of two collections, unless any differs in name, type or shape.
pub(crate) fn pair<'a, I: Inputs + ?Sized>(
    ours: &'a I,
    theirs: &'a I,
) -> Result<Vec<(Input<'a>, Input<'a>)>> {
    let (ours, theirs) = (InputList::of(ours)?, InputList::of(theirs)?);
    for (these, those) in [(&ours, &theirs), (&theirs, &ours)] {
        if let Some(lone) =
            these.iter().find(|it| those.binary_search_by(|other| other.path.cmp(&it.path)).is_err())
        {
            return Err(Error::invalid(format!(
                "{} is on one side only; give both sides the same inputs",
                lone.describe()
            )));
        }
    }
    for (a, b) in ours.iter().zip(&theirs) {
        if a.data.element != b.data.element || a.data.shape != b.data.shape {
            let [ours, theirs] =
                [a, b].map(|it| format!("{} of shape {:?}", it.data.element.name, it.data.shape));
            return Err(Error::invalid(format!(
                "{} is {ours}, but the other side has {theirs}; make them the same",
                a.describe()
            )));
        }
    }
    Ok(ours.into_iter().zip(theirs).collect())
}

impl<T: Element> Inputs for Data<T> {
    fn visit<'a>(&'a self, list: &mut InputList<'a>) {
        list.push(self.untyped());
    }
}

impl<I: Inputs + ?Sized> Inputs for &I {
    fn visit<'a>(&'a self, list: &mut InputList<'a>) {
        (**self).visit(list);
    }
}

impl<I: Inputs> Inputs for Option<I> {
    fn visit<'a>(&'a self, list: &mut InputList<'a>) {
        self.iter().for_each(|part| part.visit(list));
    }
}

impl<I: Inputs> Inputs for [I] {
    fn visit<'a>(&'a self, list: &mut InputList<'a>) {
        self.iter().enumerate().for_each(|(index, part)| list.add(index, part));
    }
}

impl<I: Inputs, const N: usize> Inputs for [I; N] {
    fn visit<'a>(&'a self, list: &mut InputList<'a>) {
        self.as_slice().visit(list);
    }
}

impl<I: Inputs> Inputs for Vec<I> {
    fn visit<'a>(&'a self, list: &mut InputList<'a>) {
        self.as_slice().visit(list);
    }
}

impl<K: Display, I: Inputs> Inputs for BTreeMap<K, I> {
    fn visit<'a>(&'a self, list: &mut InputList<'a>) {
        self.iter().for_each(|(name, part)| list.add(name, part));
    }
}

impl<K: Display, I: Inputs, S> Inputs for HashMap<K, I, S> {
    fn visit<'a>(&'a self, list: &mut InputList<'a>) {
        self.iter().for_each(|(name, part)| list.add(name, part));
    }
}

macro_rules! tuples {
    ([$($part:ident $index:tt)*]) => {};
    ([$($part:ident $index:tt)*] $next:ident $at:tt $($rest:tt)*) => {
        impl<$($part: Inputs,)* $next: Inputs> Inputs for ($($part,)* $next,) {
            fn visit<'a>(&'a self, list: &mut InputList<'a>) {
                $(list.add($index, &self.$index);)*
                list.add($at, &self.$at);
            }
        }
        tuples!([$($part $index)* $next $at] $($rest)*);
    };
}

tuples!([] A 0 B 1 C 2 D 3 E 4 F 5 G 6 H 7 I 8 J 9 K 10 L 11);
