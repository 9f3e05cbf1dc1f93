//! Reads a kernel's parameter sizes from PTX, since drivers before 12.4 cannot tell them, and adapts the crate's own.

use super::compile_error;
use crate::error::{Error, ErrorKind, Result};

pub(super) fn parameter_sizes(text: &str, entry: &str) -> Result<Vec<usize>> {
    let code = code_only(text);
    let mut others = Vec::new();
    for rest in code.split(".entry").skip(1).filter(|rest| rest.starts_with(char::is_whitespace)) {
        let rest = rest.trim_start();
        let end = rest.find(|c: char| !c.is_alphanumeric() && !"_$%".contains(c)).unwrap_or(rest.len());
        let (name, rest) = rest.split_at(end);
        if name == entry {
            return list(rest.trim_start()).ok_or_else(|| {
                compile_error(format!("the PTX of `{entry}` has a malformed parameter list"))
            });
        }
        others.push(format!("`{name}`"));
    }
    if others.is_empty() {
        return Err(compile_error(format!(
            "the text is not PTX with a kernel `{entry}`: it has no `.entry`"
        )));
    }
    let message =
        format!("the PTX has no kernel `{entry}`; use one of its linker names: {}", others.join(", "));
    Err(Error::new(ErrorKind::Signature, message))
}

/// The image for `sm_90` of PTX from `.ci/ptx`: each kernel begins by waiting for the one ahead of it.
///
/// A non-coherent load promises that nothing writes its data while the kernel runs, so it could move above the wait.
pub(super) fn with_waits(text: &str) -> String {
    let text = text.replace(".target sm_60", ".target sm_90").replace("ld.global.nc", "ld.global");
    let mut parts = text.split(".entry");
    let head = parts.next().unwrap_or_default().to_owned();
    parts.fold(head, |all, entry| {
        all + ".entry" + &entry.replacen("\n{\n", "\n{\n\tgriddepcontrol.wait;\n", 1)
    })
}

fn list(text: &str) -> Option<Vec<usize>> {
    // A kernel without parameters may leave the list out.
    let Some(text) = text.strip_prefix('(') else { return Some(Vec::new()) };
    let (list, _) = text.split_once(')')?;
    if list.trim().is_empty() { Some(Vec::new()) } else { list.split(',').map(size).collect() }
}

/// The size of a parameter such as `.param .u64 .ptr .align 4 x` or `.param .align 8 .b8 s[24]`.
fn size(parameter: &str) -> Option<usize> {
    let mut pieces = parameter.split('[');
    let mut words = pieces.next()?.split('.').skip(1).filter_map(|word| word.split_whitespace().next());
    let element = words.find_map(|word| match word {
        "texref" | "samplerref" | "surfref" => Some(8),
        "f16x2" => Some(4),
        _ => Some(word.strip_prefix(['b', 's', 'u', 'f'])?.parse::<usize>().ok()? / 8),
    })?;
    pieces.try_fold(element, |size, piece| {
        let count = piece.split_once(']')?.0.trim();
        let count =
            count.strip_prefix("0x").map_or_else(|| count.parse(), |hex| usize::from_str_radix(hex, 16));
        size.checked_mul(count.ok()?)
    })
}

/// Replaces each comment and string with a space.
pub(super) fn code_only(mut text: &str) -> String {
    let mut code = String::with_capacity(text.len());
    while let Some(start) = text.find(['/', '"']) {
        code.push_str(&text[..start]);
        text = &text[start..];
        let skipped = [("//", "\n"), ("/*", "*/"), ("\"", "\"")].into_iter().find_map(|(open, close)| {
            Some(text.strip_prefix(open)?.split_once(close).map_or("", |(_, rest)| rest))
        });
        code.push(if skipped.is_some() { ' ' } else { '/' });
        text = skipped.unwrap_or(&text[1..]);
    }
    code + text
}

#[cfg(test)]
mod tests {
    use super::*;

    const PTX: &str = r#"
        .file 1 "/* .entry k()"
        // .entry k(.param .u8 old)
        .visible .entry k2 { ret; }
        .visible .entry k(
            .param .u64 .ptr .global .align 4 b8, /* a, b) */
            .param.f32 y,
            .param .align 8 .b8 s[24]
        ) .maxntid 128, 1, 1 { ret; }"#;

    #[test]
    fn sizes_come_from_the_named_entry() {
        assert_eq!(parameter_sizes(PTX, "k").unwrap(), [8, 4, 24]);
        assert!(parameter_sizes(PTX, "k2").unwrap().is_empty());
    }

    #[test]
    fn a_missing_entry_lists_the_others() {
        let error = parameter_sizes(PTX, "k3").unwrap_err();
        assert!(error.to_string().contains("`k2`, `k`"), "{error}");
    }

    #[test]
    fn every_built_in_kernel_waits_first() {
        for text in [
            include_str!("../../ptx/check.ptx"),
            include_str!("../../ptx/condition.ptx"),
            include_str!("../../ptx/copy.ptx"),
            include_str!("../../ptx/fill.ptx"),
            include_str!("../../ptx/index.ptx"),
            include_str!("../../ptx/reduce.ptx"),
        ] {
            let image = with_waits(text);
            let bodies =
                Vec::from_iter(image.split(".entry").skip(1).map(|it| it.split_once('{').unwrap().1));
            assert!(
                !bodies.is_empty()
                    && bodies.iter().all(|it| it.trim_start().starts_with("griddepcontrol.wait;"))
            );
            assert!(image.contains(".target sm_90") && !image.contains(".nc"));
        }
    }

    #[test]
    fn malformed_text_is_an_error() {
        for text in
            ["", "é/", ".entry k(", ".entry k(.param x)", ".entry k(.param .b64 x[0xffffffffffffffff])"]
        {
            assert_eq!(parameter_sizes(text, "k").unwrap_err().kind(), ErrorKind::Compile, "{text}");
        }
    }
}
