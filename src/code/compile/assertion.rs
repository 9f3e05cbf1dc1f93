//! Generates C++ that compiles only if a kernel's parameters match their declaration.
//!
//! Each check is one line of a pretend file, so the line numbers in the log tell which failed.

use super::explain::name_error;
use super::unit::kernel;
use super::{compile_error, cuda_name, mismatch};
use crate::code::element::{Class, ElementType};
use crate::code::fields::{Describe, TypeLayout};
use crate::code::signature::{Param, Role};
use crate::error::Error;
use crate::order::Mode;

const FILE: &str = "cutask-signature";
const TYPES: &str = "cutask-types";

/// Whether a line of a log is about the generated code.
pub(super) fn is_blamed(line: &str) -> bool {
    line.starts_with(FILE) || line.starts_with(TYPES)
}

pub(super) struct Assertion<'a> {
    entry: &'a str,
    /// How many CUDA parameters the declaration makes.
    count: usize,
    checks: Vec<Check>,
}

struct Check {
    subject: Subject,
    /// A C++ constant expression that is true, or does not compile.
    condition: String,
    need: String,
    way_out: &'static str,
}

#[derive(Clone, PartialEq, Eq)]
enum Subject {
    Count,
    /// A CUDA parameter, by index.
    Parameter(usize),
    Variable(&'static str),
    /// A type by its name, which is asked only for its fields.
    Type(String),
    /// A field of the struct that the subject is, holds or points to.
    Field(Box<Subject>, &'static str),
}

impl Subject {
    /// Its type, in C++.
    fn spelled(&self) -> String {
        match self {
            Self::Count => "__cutask_kernel".to_owned(),
            Self::Parameter(index) => format!("__cutask::__at<{index}, __cutask_kernel>::__type"),
            Self::Variable(name) => format!("decltype({name})"),
            Self::Type(name) => name.clone(),
            Self::Field(owner, name) => format!("decltype({}::{name})", owner.inner()),
        }
    }

    fn inner(&self) -> String {
        format!("__cutask::__inner<{}>::__type", self.spelled())
    }
}

impl<'a> Assertion<'a> {
    pub fn new(entry: &'a str, params: &[Param], structs: &[(String, Describe)]) -> Self {
        let count: usize = params.iter().map(|param| param.cuda_sizes().count()).sum();
        let actual = "__cutask_kernel::__count";
        let checks = vec![Check {
            subject: Subject::Count,
            condition: format!("__cutask::__check_count<{actual} == {count}, {actual}>::__ok"),
            need: format!("the declaration makes {count} CUDA parameter(s)"),
            way_out: "a slice makes two, a tile four, a scalar or raw pointer one, and a symbol none",
        }];
        let mut assertion = Self { entry, count: 0, checks };
        for param in params {
            let subject = match param.role {
                Role::Symbol(_) => Subject::Variable(cuda_name(param)),
                _ => Subject::Parameter(assertion.count),
            };
            match param.role {
                Role::Scalar => assertion.scalar(param),
                Role::Pointer(mode) => assertion.pointer(param, mode),
                Role::Slice(mode) => {
                    assertion.pointer(param, mode);
                    assertion.length(param);
                }
                Role::Tile(mode) => {
                    assertion.pointer(param, mode);
                    (0..3).for_each(|_| assertion.length(param));
                }
                Role::Symbol(_) => assertion.variable(param),
            }
            param
                .layout
                .into_iter()
                .for_each(|layout| assertion.whole(&subject, &param.to_string(), &layout()));
        }
        for (name, layout) in structs {
            assertion.whole(&Subject::Type(name.clone()), &format!("`{name}`"), &layout());
        }
        assertion
    }

    /// The text to put after the user's source.
    pub fn code(&self) -> String {
        let mut code = format!(
            "#line 1 \"{TYPES}\"\n{}using __cutask_kernel = decltype(__cutask::__parameters({}));\n\
             #line 1 \"{FILE}\"\n",
            include_str!("assertion.h"),
            kernel(self.entry)
        );
        for check in &self.checks {
            code += &format!("static_assert({}, \"\");\n", check.condition);
        }
        code
    }

    /// The error for a log in which only the assertion, or the name of a variable, failed.
    pub fn explain(&self, log: &str) -> Error {
        let mut failures: Vec<_> = log.lines().filter_map(|line| self.failure(line)).collect();
        failures.dedup_by(|a, b| a.0.subject == b.0.subject);
        if failures.first().is_some_and(|(check, _)| check.subject == Subject::Count) {
            // Past the first difference, parameters are probably just shifted.
            failures.truncate(2);
        }
        let mut problems: Vec<_> = failures.into_iter().map(|(check, found)| check.problem(found)).collect();
        if problems.is_empty() {
            // A variable of the right type that has no address on the device.
            problems.extend(
                log.lines().filter_map(name_error).map(|why| {
                    format!("a symbol has to be a `__constant__` or `__device__` variable: {why}")
                }),
            );
        }
        if problems.is_empty() {
            return compile_error(format!("the parameters of `{}` could not be checked:\n{log}", self.entry));
        }
        mismatch(self.entry, &problems)
    }

    /// The check that a line of the log reports, and what the compiler found there.
    fn failure<'l>(&self, line: &'l str) -> Option<(&Check, Option<&'l str>)> {
        let (number, message) = line.strip_prefix(FILE)?.strip_prefix('(')?.split_once("): error")?;
        let check = self.checks.get(number.parse::<usize>().ok()?.checked_sub(1)?)?;
        let found =
            message.split_once("<false, ").and_then(|(_, rest)| rest.rsplit_once(">\" has no member"));
        Some((check, found.map(|(found, _)| found.trim())))
    }

    fn scalar(&mut self, param: &Param) {
        let subject = self.next_parameter();
        let need = format!("{param} needs {}", element_name(&param.element));
        self.require(
            subject,
            "__scalar",
            &[&element_type(&param.element)],
            need,
            "change one type to match the other",
        );
    }

    fn pointer(&mut self, param: &Param, mode: Mode) {
        let subject = self.next_parameter();
        let (name, target) = (param, element_name(&param.element));
        let untyped = matches!(param.role, Role::Pointer(_)).to_string();
        let need = format!("{name} needs a pointer to {target}");
        self.require(
            subject.clone(),
            "__pointer",
            &[&element_type(&param.element), &untyped],
            need,
            "change one type to match the other",
        );
        if mode.writes() {
            let need = format!("{name} is written, so it needs a pointer to non-`const` {target}");
            self.require(
                subject,
                "__access",
                &["false"],
                need,
                "declare it as read, or remove `const` in CUDA",
            );
        } else if !param.only_read {
            let need = format!("{name} is only read, so it needs a pointer to `const` {target}");
            self.require(
                subject,
                "__access",
                &["true"],
                need,
                "add `const` in CUDA, declare it as written, or vouch for it with `#[only_read]`",
            );
        }
    }

    fn length(&mut self, param: &Param) {
        let subject = self.next_parameter();
        let need = format!("{param} needs a `size_t` count after its pointer");
        let way_out = "take a `size_t` there, or declare a raw pointer and pass the count yourself";
        self.require(subject, "__scalar", &["__cutask::__rust<__cutask::__uint, 8>"], need, way_out);
    }

    fn variable(&mut self, param: &Param) {
        let (subject, name) = (Subject::Variable(cuda_name(param)), param);
        let need = format!(
            "{name} needs a `__constant__` or `__device__` variable or array of {}",
            element_name(&param.element)
        );
        let way_out = "define one at global scope with the parameter's name and type";
        self.require(subject.clone(), "__variable", &[&element_type(&param.element)], need, way_out);
        // The compiler may fold a `const` variable, and the kernel would never see the data.
        self.require(
            subject,
            "__writable",
            &[],
            format!("{name} is set at run time"),
            "remove `const` in CUDA",
        );
    }

    /// An array in Rust stands for any struct of its size.
    fn whole(&mut self, subject: &Subject, what: &str, layout: &TypeLayout) {
        if !layout.is_array {
            self.fields(subject, what, layout);
        }
    }

    fn fields(&mut self, owner: &Subject, what: &str, layout: &TypeLayout) {
        let way_out = "give both structs the same fields in the same order";
        for (name, offset, field) in &layout.fields {
            let name = name.trim_start_matches("r#");
            let (subject, what) =
                (Subject::Field(Box::new(owner.clone()), name), format!("the field `{name}` of {what}"));
            let (size, element) = (field.size.to_string(), element_name(&field.element));
            let need = if field.is_array {
                format!("{what} has {size} bytes of {element}")
            } else {
                format!("{what} is {element}")
            };
            let arguments = [&*element_type(&field.element), &size, &field.is_array.to_string()];
            self.require(subject.clone(), "__field", &arguments, need, way_out);
            let found = format!("__CUTASK_OFFSET({name}, {})", owner.inner());
            let condition = format!("__cutask::__check_count<{found} == {offset}, {found}>::__ok");
            self.checks.push(Check {
                subject: subject.clone(),
                condition,
                need: format!("{what} is at byte {offset}"),
                way_out,
            });
            self.fields(&subject, &what, field);
        }
    }

    fn next_parameter(&mut self) -> Subject {
        self.count += 1;
        Subject::Parameter(self.count - 1)
    }

    /// Applies a test of `assertion.h` to the subject's type.
    fn require(
        &mut self,
        subject: Subject,
        test: &str,
        arguments: &[&str],
        need: String,
        way_out: &'static str,
    ) {
        let found = subject.spelled();
        let arguments: String = arguments.iter().map(|argument| format!(", {argument}")).collect();
        let condition =
            format!("__cutask::__check<__cutask::{test}<{found}{arguments}>::__value, {found}>::__ok");
        self.checks.push(Check { subject, condition, need, way_out });
    }
}

impl Check {
    fn problem(&self, found: Option<&str>) -> String {
        let actual = match (&self.subject, found) {
            (Subject::Count, found) => format!("the kernel takes {}", found.unwrap_or("another number")),
            (Subject::Parameter(index), Some("void")) => format!("there is no CUDA parameter {}", index + 1),
            (Subject::Parameter(index), Some(found)) => format!("CUDA parameter {} is `{found}`", index + 1),
            (Subject::Parameter(index), None) => format!("CUDA parameter {} is something else", index + 1),
            (Subject::Variable(name), Some(found)) => format!("`{name}` is `{found}`"),
            (Subject::Variable(name), None) => format!("the source has no variable `{name}`"),
            (Subject::Field(..), Some(at)) if at.parse::<usize>().is_ok() => {
                format!("in CUDA it is at byte {at}")
            }
            (Subject::Field(..) | Subject::Type(_), Some(found)) => format!("in CUDA it is `{found}`"),
            (Subject::Field(..) | Subject::Type(_), None) => "CUDA's type has no such field".to_owned(),
        };
        format!("{}, but {actual}; {}", self.need, self.way_out)
    }
}

/// A scalar or element type, in the terms of `assertion.h`.
fn element_type(element: &ElementType) -> String {
    // `struct` declares the name if its header was not included.
    let (class, exact) = match element.class {
        Class::Signed => ("__sint", "void"),
        Class::Unsigned => ("__uint", "void"),
        Class::Bool => ("__boolean", "void"),
        Class::Float => ("__floating", "void"),
        Class::F16 => ("__named", "struct __half"),
        Class::Bf16 => ("__named", "struct __nv_bfloat16"),
        Class::Record => ("__record", "void"),
    };
    format!("__cutask::__rust<__cutask::{class}, {}, {exact}>", element.size)
}

/// The same, as a person would write it in CUDA.
fn element_name(element: &ElementType) -> String {
    let name = match (element.class, element.size) {
        (Class::Record, size) => return format!("a struct of {size} bytes"),
        (Class::Unsigned, _) if element.name == "usize" => "size_t",
        (Class::Signed, 16) => "__int128",
        (Class::Unsigned, 16) => "unsigned __int128",
        (Class::Signed, size) => &format!("int{}_t", size * 8),
        (Class::Unsigned, size) => &format!("uint{}_t", size * 8),
        (Class::Bool, _) => "bool",
        (Class::Float, 4) => "float",
        (Class::Float, _) => "double",
        (Class::F16, _) => "__half",
        (Class::Bf16, _) => "__nv_bfloat16",
    };
    format!("`{name}`")
}
