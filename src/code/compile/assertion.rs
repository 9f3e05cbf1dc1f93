//! Generates C++ that compiles only if a kernel's parameters match their declaration.
//!
//! Each check is one line of a pretend file, so the line numbers in the log tell which failed.

use super::source::NAME_MAP;
use super::{compile_error, cuda_name, mismatch};
use crate::code::element::Class;
use crate::code::signature::{Param, Role};
use crate::error::Error;
use crate::order::Mode;

const FILE: &str = "cutask-signature";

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

#[derive(Clone, Copy, PartialEq, Eq)]
enum Subject {
    Count,
    /// A CUDA parameter, by index.
    Parameter(usize),
    Variable(&'static str),
}

impl<'a> Assertion<'a> {
    pub fn new(entry: &'a str, params: &[Param]) -> Self {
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
        }
        assertion
    }

    /// The text to put after the user's source.
    pub fn code(&self) -> String {
        let mut code = format!(
            "#line 1 \"cutask-types\"\n{}using __cutask_kernel = decltype(__cutask::__parameters({}));\n\
             #line 1 \"{FILE}\"\n",
            include_str!("assertion.h"),
            self.entry
        );
        for check in &self.checks {
            code += &format!("static_assert({}, \"\");\n", check.condition);
        }
        code
    }

    /// The error for a log in which only the assertion, or the name of a variable, failed.
    pub fn explain(&self, log: &str) -> Error {
        let mut failures: Vec<_> = log.lines().filter_map(|line| self.failure(line)).collect();
        failures.dedup_by_key(|(check, _)| check.subject);
        if failures.first().is_some_and(|(check, _)| check.subject == Subject::Count) {
            // Past the first difference, parameters are probably just shifted.
            failures.truncate(2);
        }
        let mut problems: Vec<_> = failures.into_iter().map(|(check, found)| check.problem(found)).collect();
        if problems.is_empty() {
            // A variable of the right type that has no address on the device.
            let errors = log.lines().filter_map(|line| line.strip_prefix(NAME_MAP)?.split_once("error: "));
            problems.extend(errors.map(|(_, why)| {
                format!("a symbol has to be a `__constant__` or `__device__` variable: {why}")
            }));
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
        let need = format!("{param} needs {}", cuda_type(param));
        self.require(subject, "__scalar", &[&rust_type(param)], need, "change one type to match the other");
    }

    fn pointer(&mut self, param: &Param, mode: Mode) {
        let subject = self.next_parameter();
        let (name, target) = (param, cuda_type(param));
        let untyped = matches!(param.role, Role::Pointer(_)).to_string();
        let need = format!("{name} needs a pointer to {target}");
        self.require(
            subject,
            "__pointer",
            &[&rust_type(param), &untyped],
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
        } else {
            let need = format!("{name} is only read, so it needs a pointer to `const` {target}");
            self.require(
                subject,
                "__access",
                &["true"],
                need,
                "add `const` in CUDA, or declare it as written",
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
            cuda_type(param)
        );
        let way_out = "define one at global scope with the parameter's name and type";
        self.require(subject, "__variable", &[&rust_type(param)], need, way_out);
        // The compiler may fold a `const` variable, and the kernel would never see the data.
        self.require(
            subject,
            "__writable",
            &[],
            format!("{name} is set at run time"),
            "remove `const` in CUDA",
        );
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
        let found = match subject {
            Subject::Count => "__cutask_kernel".to_owned(),
            Subject::Parameter(index) => format!("__cutask::__at<{index}, __cutask_kernel>::__type"),
            Subject::Variable(name) => format!("decltype({name})"),
        };
        let arguments: String = arguments.iter().map(|argument| format!(", {argument}")).collect();
        let condition =
            format!("__cutask::__check<__cutask::{test}<{found}{arguments}>::__value, {found}>::__ok");
        self.checks.push(Check { subject, condition, need, way_out });
    }
}

impl Check {
    fn problem(&self, found: Option<&str>) -> String {
        let actual = match (self.subject, found) {
            (Subject::Count, found) => format!("the kernel takes {}", found.unwrap_or("another number")),
            (Subject::Parameter(index), Some("void")) => format!("there is no CUDA parameter {}", index + 1),
            (Subject::Parameter(index), Some(found)) => format!("CUDA parameter {} is `{found}`", index + 1),
            (Subject::Parameter(index), None) => format!("CUDA parameter {} is something else", index + 1),
            (Subject::Variable(name), Some(found)) => format!("`{name}` is `{found}`"),
            (Subject::Variable(name), None) => format!("the source has no variable `{name}`"),
        };
        format!("{}, but {actual}; {}", self.need, self.way_out)
    }
}

/// The parameter's scalar or element type, in the terms of `assertion.h`.
fn rust_type(param: &Param) -> String {
    // `struct` declares the name if its header was not included.
    let (class, exact) = match param.element.class {
        Class::Signed => ("__sint", "void"),
        Class::Unsigned => ("__uint", "void"),
        Class::Bool => ("__boolean", "void"),
        Class::Float => ("__floating", "void"),
        Class::F16 => ("__named", "struct __half"),
        Class::Bf16 => ("__named", "struct __nv_bfloat16"),
        Class::Record => ("__record", "void"),
    };
    format!("__cutask::__rust<__cutask::{class}, {}, {exact}>", param.element.size)
}

/// The same, as a person would write it in CUDA.
fn cuda_type(param: &Param) -> String {
    let name = match (param.element.class, param.element.size) {
        (Class::Record, size) => return format!("a struct of {size} bytes"),
        (Class::Unsigned, _) if param.element.name == "usize" => "size_t",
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
