//! Signatures in the syntax of `kernel!` and `map!`, as text.

use std::fmt;

use super::DType;
use crate::code::element::ElementType;
use crate::code::signature::{Param, Role};
use crate::error::{Error, Result};
use crate::label::intern;
use crate::ops::map::parameter::{self, Kind};
use crate::order::Mode;

const MAX_BYTES: usize = 1 << 16;
/// The driver takes no more in arguments.
const MAX_ARRAY_BYTES: usize = 1 << 15;

/// What a caller passes for a [`Parameter`].
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum Passing {
    /// A value or a scalar: `a: T` or `a: [T; N]`.
    Value,
    /// Data, of any shape that the kernel or the map takes.
    Data,
    /// Data of one element, for a map's `a: &T`.
    Single,
    /// A tile.
    Tile,
    /// Nothing, for a map's `#[index]`.
    Index,
}

/// One parameter of a [`Kernel`](super::Kernel).
#[derive(Clone, Copy, Debug)]
pub struct Parameter {
    name: &'static str,
    dtype: DType,
    array: Option<usize>,
    pub(super) form: Form,
    only_read: bool,
}

#[derive(Clone, Copy, Debug)]
pub(super) enum Form {
    Kernel(Role),
    Map(Kind),
}

pub(super) struct Signature {
    pub name: &'static str,
    pub parameters: Vec<Parameter>,
    /// Only a map has one.
    pub result: Option<DType>,
}

impl Parameter {
    /// Its name.
    pub fn name(&self) -> &str {
        self.name
    }

    /// The type of its value, or of its elements.
    pub fn dtype(&self) -> DType {
        self.dtype
    }

    /// The `N` of a value or an index that is declared as `[T; N]`.
    pub fn array_len(&self) -> Option<usize> {
        self.array
    }

    /// What a caller passes.
    pub fn passing(&self) -> Passing {
        match self.form {
            Form::Kernel(Role::Scalar) | Form::Map(Kind::Uniform) => Passing::Value,
            Form::Kernel(Role::Tile(_)) => Passing::Tile,
            Form::Kernel(_) | Form::Map(Kind::Each) => Passing::Data,
            Form::Map(Kind::Single) => Passing::Single,
            Form::Map(Kind::Index | Kind::Coordinates) => Passing::Index,
        }
    }

    pub(super) fn size(&self) -> usize {
        self.dtype.size() * self.array.unwrap_or(1)
    }

    pub(super) fn static_name(&self) -> &'static str {
        self.name
    }

    fn type_name(&self) -> &'static str {
        let element = if self.passing() == Passing::Index { "usize".into() } else { self.dtype.to_string() };
        intern(&self.array.map_or(element.clone(), |len| format!("[{element}; {len}]")))
    }

    pub(super) fn of_kernel(&self) -> Option<Param> {
        let Form::Kernel(role) = self.form else { return None };
        let element =
            self.array.map_or(self.dtype.element(), |_| ElementType::record(self.type_name(), self.size()));
        Some(Param { name: self.name, role, element, layout: None, only_read: self.only_read })
    }

    pub(super) fn of_map(&self) -> Option<parameter::Parameter> {
        let (Form::Map(kind), name, type_name) = (self.form, self.name, self.type_name()) else {
            return None;
        };
        Some(parameter::Parameter {
            name,
            kind,
            type_name,
            size: self.size(),
            align: self.dtype.align(),
            layout: None,
        })
    }

    pub(super) fn output(dtype: DType) -> Self {
        Self { name: "out", dtype, array: None, form: Form::Map(Kind::Each), only_read: false }
    }
}

impl fmt::Display for Parameter {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "the parameter `{}`", self.name)
    }
}

/// The text that is left.
struct Parser<'a>(&'a str);

impl Signature {
    pub fn parse(text: &str, is_map: bool) -> Result<Self> {
        if text.len() > MAX_BYTES {
            return Err(Error::invalid(format!(
                "the signature has {} bytes; use at most {MAX_BYTES}",
                text.len()
            )));
        }
        let form = if is_map {
            "saxpy(a: f32, x: [f32], y: [f32]) -> f32"
        } else {
            "axpy(a: f32, x: &[f32], y: &mut [f32])"
        };
        let parsed = Parser(text).signature(is_map);
        parsed.map_err(|error| {
            error.context(format!("the signature `{}` is not of the form `{form}`", text.trim()))
        })
    }
}

impl<'a> Parser<'a> {
    /// A word, an arrow or one other character.
    fn peek(&self) -> &'a str {
        let rest = self.0.trim_start();
        let word = rest.find(|it: char| !it.is_ascii_alphanumeric() && it != '_').unwrap_or(rest.len());
        let sign = if rest.starts_with("->") { 2 } else { rest.chars().next().map_or(0, char::len_utf8) };
        &rest[..word.max(sign)]
    }

    fn next(&mut self) -> &'a str {
        let token = self.peek();
        self.0 = &self.0.trim_start()[token.len()..];
        token
    }

    fn take(&mut self, token: &str) -> bool {
        (self.peek() == token).then(|| self.next()).is_some()
    }

    fn wanted<T>(&self, what: &str) -> Result<T> {
        let found = if self.peek().is_empty() { "the end".into() } else { format!("`{}`", self.peek()) };
        Err(Error::invalid(format!("{what} has to come in place of {found}")))
    }

    fn expect(&mut self, token: &str) -> Result<()> {
        if self.take(token) { Ok(()) } else { self.wanted(&format!("`{token}`")) }
    }

    fn word(&mut self, what: &str) -> Result<&'a str> {
        let is_word = self.peek().starts_with(|it: char| it.is_ascii_alphabetic() || it == '_');
        if is_word { Ok(self.next()) } else { self.wanted(what) }
    }

    fn signature(&mut self, is_map: bool) -> Result<Signature> {
        ["pub", "unsafe", "fn"].into_iter().for_each(|keyword| _ = self.take(keyword));
        let (name, mut parameters) = (self.word("a name")?, Vec::<Parameter>::new());
        self.expect("(")?;
        while !self.take(")") {
            let parameter = self.parameter(is_map)?;
            if parameters.iter().any(|it| it.name == parameter.name) {
                return Err(Error::invalid(format!("two parameters are called `{}`", parameter.name)));
            }
            parameters.push(parameter);
            if !self.take(",") && self.peek() != ")" {
                return self.wanted("`,` or `)`");
            }
        }
        let result = is_map.then(|| self.expect("->").and_then(|()| self.dtype())).transpose()?;
        self.take(";");
        if !self.peek().is_empty() {
            return self.wanted("the end");
        }
        Ok(Signature { name: intern(name), parameters, result })
    }

    fn parameter(&mut self, is_map: bool) -> Result<Parameter> {
        let mut attribute = "";
        if self.take("#") {
            self.expect("[")?;
            attribute = self.word("an attribute")?;
            self.expect("]")?;
        }
        let name = self.word("a parameter's name")?;
        self.expect(":")?;
        let (form, (dtype, array)) = if is_map { self.map_type() } else { self.kernel_type() }?;
        let form = match (attribute, form) {
            ("", _)
            | (
                "only_read",
                Form::Kernel(Role::Slice(Mode::Read) | Role::Tile(Mode::Read) | Role::Pointer(Mode::Read)),
            ) => form,
            ("symbol", Form::Kernel(Role::Slice(mode))) if mode != Mode::Accumulate => {
                Form::Kernel(Role::Symbol(mode))
            }
            ("index", Form::Map(Kind::Uniform)) if dtype == DType::U64 => {
                Form::Map(array.map_or(Kind::Index, |_| Kind::Coordinates))
            }
            _ => {
                return Err(Error::invalid(format!(
                    "`#[{attribute}]` does not go with the type of `{name}`"
                )));
            }
        };
        Ok(Parameter { name: intern(name), dtype, array, form, only_read: attribute == "only_read" })
    }

    fn kernel_type(&mut self) -> Result<(Form, (DType, Option<usize>))> {
        let (role, dtype) = if self.take("&") {
            let modes = [("mut", Mode::Write), ("out", Mode::Overwrite), ("acc", Mode::Accumulate)];
            let mode = self.mode(modes).unwrap_or(Mode::Read);
            match self.take("Tile") {
                true => (Role::Tile(mode), self.between("<", ">")?),
                false => (Role::Slice(mode), self.between("[", "]")?),
            }
        } else if self.take("*") {
            let mode = self.mode([("const", Mode::Read), ("mut", Mode::Write), ("out", Mode::Overwrite)]);
            (Role::Pointer(mode.map_or_else(|| self.wanted("`const`, `mut` or `out`"), Ok)?), self.dtype()?)
        } else if self.take("[") {
            return Ok((Form::Kernel(Role::Scalar), self.dtype().and_then(|dtype| self.array_of(dtype))?));
        } else {
            (Role::Scalar, self.dtype()?)
        };
        Ok((Form::Kernel(role), (dtype, None)))
    }

    fn map_type(&mut self) -> Result<(Form, (DType, Option<usize>))> {
        let (single, bracket) = (self.take("&"), self.take("["));
        if single && bracket {
            return Err(Error::invalid("an input array is written `[T]`, with no `&`"));
        }
        let dtype = self.dtype()?;
        Ok(match (single, bracket) {
            (true, _) => (Form::Map(Kind::Single), (dtype, None)),
            (_, true) if self.take("]") => (Form::Map(Kind::Each), (dtype, None)),
            (_, true) => (Form::Map(Kind::Uniform), self.array_of(dtype)?),
            _ => (Form::Map(Kind::Uniform), (dtype, None)),
        })
    }

    fn mode(&mut self, modes: [(&str, Mode); 3]) -> Option<Mode> {
        modes.into_iter().find(|(word, _)| self.take(word)).map(|(_, mode)| mode)
    }

    /// The end of `[T; N]`.
    fn array_of(&mut self, dtype: DType) -> Result<(DType, Option<usize>)> {
        self.expect(";")?;
        let most = MAX_ARRAY_BYTES / dtype.size();
        let Some(len) = self.peek().parse().ok().filter(|len| (1..=most).contains(len)) else {
            return self.wanted(&format!("a length from 1 to {most}"));
        };
        self.next();
        self.expect("]").map(|()| (dtype, Some(len)))
    }

    fn between(&mut self, open: &str, close: &str) -> Result<DType> {
        self.expect(open)?;
        self.dtype().and_then(|dtype| self.expect(close).map(|()| dtype))
    }

    fn dtype(&mut self) -> Result<DType> {
        let name = self.word("a type")?;
        if name != "Complex" {
            return name.parse();
        }
        self.expect("<")?;
        let part = self.word("`f32` or `f64`")?;
        self.expect(">").and_then(|()| format!("Complex<{part}>").parse())
    }
}
