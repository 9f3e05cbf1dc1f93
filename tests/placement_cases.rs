//! Checks every case in the JSON file that `CUTASK_PLACEMENT_CASES` names.
//!
//! It has a harness of its own, because libtest cannot report a test as ignored once it runs.

use std::path::Path;
use std::process::ExitCode;

use cutask::partition::{Partition, Rule};
use cutask::{BoxError, ErrorKind};
use libtest_mimic::{Arguments, Completion, Trial};
use serde::Deserialize;
use serde::de::IgnoredAny;
use serde_json::{Map, Value, json};

const VARIABLE: &str = "CUTASK_PLACEMENT_CASES";

#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
struct File {
    #[serde(rename = "format")]
    _format: Option<IgnoredAny>,
    cases: Vec<Value>,
}

#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
struct Case {
    #[serde(rename = "name")]
    _name: String,
    #[serde(rename = "source")]
    _source: Option<String>,
    kind: Kind,
    shape: Vec<usize>,
    rule: Vec<Policy>,
    grid: Vec<usize>,
    #[serde(default)]
    replicate_over: Vec<usize>,
    element_size: Option<usize>,
    block_bytes: Option<usize>,
    expect: Map<String, Value>,
}

#[derive(Deserialize)]
#[serde(rename_all = "snake_case")]
enum Kind {
    Owner,
    Evaluate,
}

#[derive(Deserialize)]
#[serde(tag = "policy", rename_all = "snake_case", deny_unknown_fields)]
enum Policy {
    // Without the braces, serde would let any field pass.
    Whole {},
    Blocked { grid_axis: usize },
    Cyclic { grid_axis: usize },
    BlockCyclic { grid_axis: usize, block: usize },
}

impl Case {
    fn partition(&self) -> cutask::Result<Partition> {
        let rules = self.rule.iter().map(|policy| match *policy {
            Policy::Whole {} => Rule::Whole,
            Policy::Blocked { grid_axis } => Rule::Blocked { grid_axis },
            Policy::Cyclic { grid_axis } => Rule::Cyclic { grid_axis },
            Policy::BlockCyclic { grid_axis, block } => Rule::BlockCyclic { grid_axis, block },
        });
        Partition::structured(&self.shape, &self.grid, &rules.collect::<Vec<_>>(), &self.replicate_over)
    }

    fn owners(&self) -> cutask::Result<Value> {
        let partition = self.partition()?;
        let owner = |mut index: usize| {
            let mut element = self.shape.clone();
            for coordinate in element.iter_mut().rev() {
                (*coordinate, index) = (index % *coordinate, index / *coordinate);
            }
            partition.owner(&self.shape, &self.grid, &element)
        };
        // A case that lists no owners may have a huge shape.
        let listed = if self.expect.contains_key("owners") { self.shape.iter().product() } else { 0 };
        Ok(json!({
            "padded_shape": partition.structure().map(|structure| structure.padded_shape()),
            "owners": (0..listed).map(owner).collect::<cutask::Result<Vec<_>>>()?,
        }))
    }

    fn placement(&self, element_size: usize, block_bytes: usize) -> cutask::Result<Value> {
        let placement = self.partition()?.evaluate(&self.shape, &self.grid, element_size, block_bytes)?;
        Ok(json!({
            "bytes_per_position": placement.bytes_per_position(),
            "blocks": placement.blocks(),
            "runs": placement.run_count(),
            "accuracy": placement.accuracy_fraction(),
            "block_owners": placement.block_owners().collect::<Vec<_>>(),
        }))
    }

    fn check(&self) -> Result<(), BoxError> {
        let outcome = match (&self.kind, self.element_size, self.block_bytes) {
            (Kind::Owner, None, None) => self.owners(),
            (Kind::Evaluate, Some(element_size), Some(block_bytes)) => {
                self.placement(element_size, block_bytes)
            }
            _ => {
                return Err("`evaluate`, and no other kind, needs `element_size` and `block_bytes`".into());
            }
        };
        match (self.expect.get("error"), self.expect.len(), outcome) {
            (None, 1.., Ok(results)) => compare(&self.expect, &results),
            (Some(_), 1, Err(error)) if error.kind() == ErrorKind::InvalidInput => Ok(()),
            (Some(reason), 1, Ok(_)) => Err(format!("it should be refused for {reason}").into()),
            (None, 1.., Err(error)) | (Some(_), 1, Err(error)) => Err(error.into()),
            _ => Err("`expect` needs either results or an `error`".into()),
        }
    }
}

fn compare(expect: &Map<String, Value>, results: &Value) -> Result<(), BoxError> {
    expect.iter().try_for_each(|(field, expected)| match results.get(field) {
        Some(found) if found == expected => Ok(()),
        Some(found) => Err(format!("`{field}` is {found}, not {expected}").into()),
        None => Err(format!("unknown field `{field}` in `expect`").into()),
    })
}

fn check_file(path: &Path) -> Result<(), BoxError> {
    let File { cases, .. } = serde_json::from_slice(&std::fs::read(path)?)?;
    if cases.is_empty() {
        return Err("it has no cases".into());
    }
    let check = |case: &Value| Case::deserialize(case)?.check();
    let failure = |case: &Value| check(case).err().map(|why| format!("{}: {why}", case["name"]));
    let failures: Vec<_> = cases.iter().filter_map(failure).collect();
    if failures.is_empty() {
        return Ok(());
    }
    Err(format!("{} of {} cases fail:\n{}", failures.len(), cases.len(), failures.join("\n")).into())
}

fn main() -> ExitCode {
    let arguments = Arguments::from_args();
    let trial = Trial::ignorable_test("placement_cases", || {
        let Some(path) = std::env::var_os(VARIABLE) else {
            return Ok(Completion::ignored_with(format!("{VARIABLE} names no file")));
        };
        check_file(path.as_ref()).map_err(|why| format!("{}: {why}", path.display()))?;
        Ok(Completion::Completed)
    });
    // Whoever has seen it ignored may well pass `--ignored`, which would otherwise filter it out.
    libtest_mimic::run(&arguments, vec![trial.with_ignored_flag(arguments.ignored)]).exit_code()
}
