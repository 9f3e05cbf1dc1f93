//! Which `__device__` and `__constant__` variables a kernel reads and writes, as its PTX shows.
//!
//! Each loaded copy of a module has its own variables, so kernels that pass values through one have to be in one copy.

use std::collections::{BTreeMap, HashMap, HashSet};

use super::ptx::code_only;

const READS: u8 = 1;
const WRITES: u8 = 2;
/// Its address is stored, or passed to a function.
const ESCAPES: u8 = 4;

/// By linker name, whether a kernel reads each variable, and whether it writes it.
pub(crate) type Variables = BTreeMap<String, (bool, bool)>;

/// A variable, as C++ spells it, that one kernel writes and the other reads.
pub(crate) fn shared(ours: &Variables, theirs: &Variables) -> Option<String> {
    let (name, _) = ours.iter().find(|(name, ours)| {
        theirs.get(*name).is_some_and(|theirs| (ours.0 && theirs.1) || (ours.1 && theirs.0))
    })?;
    let spelled = cpp_demangle::Symbol::new(name)
        .ok()
        .filter(|_| name.starts_with("_Z"))
        .and_then(|it| it.demangle().ok());
    Some(spelled.unwrap_or_else(|| name.clone()))
}

enum Item<'a> {
    Function { body: &'a str },
    Variable { initialiser: Option<&'a str>, constant: bool, is_array: bool },
}

/// `symbols` are the variables that get their contents from the launch.
pub(super) fn used_by(ptx: &str, entry: &str, symbols: &[String]) -> Variables {
    let code = code_only(ptx);
    let (items, mut uses) = (items(&code), HashMap::<&str, u8>::new());
    let (mut pending, mut seen) = (vec![entry], HashSet::from([entry]));
    while let Some(name) = pending.pop() {
        let found = match items.get(name) {
            Some(Item::Function { body }) => flags(body),
            Some(Item::Variable { initialiser: Some(text), .. }) => {
                words(text).map(|it| (it, ESCAPES)).collect()
            }
            _ => continue,
        };
        for (name, flags) in found.into_iter().filter(|(name, _)| items.contains_key(name)) {
            *uses.entry(name).or_default() |= flags;
            pending.extend(seen.insert(name).then_some(name));
        }
    }
    let variable = |(name, flags): (&str, u8)| {
        let Item::Variable { initialiser, constant, is_array } = items[name] else { return None };
        // What is passed on may be written, unless it looks like a table or is a string.
        let is_table = (is_array && initialiser.is_some()) || name.starts_with('$');
        let may_write = flags & ESCAPES != 0 && !is_table;
        Some((
            name.to_owned(),
            (flags & (READS | ESCAPES) != 0, !constant && (flags & WRITES != 0 || may_write)),
        ))
    };
    uses.into_iter()
        .filter_map(variable)
        .chain(symbols.iter().map(|name| (name.clone(), (false, true))))
        .collect()
}

/// The functions and variables that the module defines.
fn items(code: &str) -> HashMap<&str, Item<'_>> {
    let (mut items, mut start, mut depth) = (HashMap::new(), 0, 0_usize);
    for (at, c) in code.match_indices(['{', '}', ';']) {
        depth = if c == "{" { depth + 1 } else { depth.saturating_sub(usize::from(c == "}")) };
        if depth == 0 {
            items.extend(item(&code[start..at]));
            start = at + 1;
        }
    }
    items
}

fn item(text: &str) -> Option<(&str, Item<'_>)> {
    let (head, rest) = text.split_at(text.find(['=', '{']).unwrap_or(text.len()));
    let has = |directive| head.split_whitespace().any(|word| word == directive);
    if has(".entry") || has(".func") {
        let (_, after) = head.split_once(".entry").or_else(|| head.split_once(".func"))?;
        // A function's result comes before its name.
        let after =
            after.trim_start().strip_prefix('(').map_or(Some(after), |it| Some(it.split_once(')')?.1))?;
        return words(after)
            .next()
            .filter(|_| !rest.is_empty())
            .map(|name| (name, Item::Function { body: rest }));
    }
    let name = words(head.split('[').next()?).last().filter(|_| has(".global") || has(".const"))?;
    Some((
        name,
        Item::Variable {
            initialiser: rest.strip_prefix('='),
            constant: has(".const"),
            is_array: head.contains('['),
        },
    ))
}

/// For each name in a function, how it is used as an address, itself or through what is computed from it.
fn flags(body: &str) -> HashMap<&str, u8> {
    let (mut pending, mut sources) = (Vec::new(), HashMap::<&str, Vec<&str>>::new());
    for statement in body.split([';', '\n']) {
        let mut parts = statement.split(['[', ']']);
        // A guard is a register.
        let mut before = words(parts.next().unwrap_or_default()).skip_while(|word| word.starts_with('%'));
        let Some(operation) = before.next() else { continue };
        let (target, is_load) =
            (before.next(), ["ld", "prefetch", "wmma.load"].iter().any(|it| operation.starts_with(it)));
        sources.entry(target.unwrap_or_default()).or_default().extend(before.clone());
        // A call has the function's name on a line of its own.
        pending.extend([operation].into_iter().chain(target).chain(before).map(|name| (name, 0)));
        for (at, part) in parts.enumerate() {
            let flags = match at {
                _ if at % 2 == 1 => ESCAPES,
                0 if operation.starts_with("atom") => READS | WRITES,
                0 if !is_load => WRITES,
                _ => READS,
            };
            pending.extend(words(part).map(|name| (name, flags)));
        }
    }
    let mut all = HashMap::<&str, u8>::new();
    while let Some((name, flags)) = pending.pop() {
        let known = all.entry(name).or_default();
        if flags & !*known != 0 {
            *known |= flags;
            pending.extend(sources.get(name).into_iter().flatten().map(|&source| (source, flags)));
        }
    }
    all
}

/// Names, registers and operations, but no numbers or directives.
fn words(text: &str) -> impl Iterator<Item = &str> + Clone {
    let words = text.split(|c: char| !c.is_alphanumeric() && !"_$%.".contains(c));
    words.filter(|word| word.starts_with(|c: char| !c.is_ascii_digit() && c != '.'))
}
