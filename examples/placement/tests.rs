//! The example as its user sees it.

fn run(arguments: &str) -> crate::Result<String> {
    crate::run(arguments.split_whitespace().map(String::from).collect(), false)
}

#[test]
fn it_draws_and_scores_a_partition() {
    let output = run("--shape 2x6 --grid 2 --element-size 1 --granularity 4 whole,blocked@0").unwrap();
    let lines: Vec<_> =
        output.lines().map(|line| line.split_whitespace().collect::<Vec<_>>().join(" ")).collect();
    assert_eq!(lines[4..6], ["000111 000000", "000111 001111"], "{output}");
    assert_eq!(lines[8], "whole,blocked@0 66.7% 2 4 8", "{output}");
}

#[test]
fn the_usual_candidates_fit_any_ranks() {
    for shape in ["1", "5x1", "9x9x9", "3x4x5x6"] {
        for grid in ["1", "40", "2x3", "2x1x2", "2x2x2x2"] {
            let output = run(&format!("--shape {shape} --grid {grid} --granularity 16")).unwrap();
            assert!(output.matches('%').count() >= 3, "{output}");
        }
    }
}

#[test]
fn bad_arguments_say_what_is_wrong() {
    for (arguments, why) in [
        ("--shape", "--shape needs a value"),
        ("--shape 4x0", "positive extents"),
        ("--grid 1x1x1x1x1", "one to four"),
        ("--granularity 2M", "a whole number, not `2M`"),
        ("--element-size 0", "the element size is 0"),
        ("--shape 99999999999x99999999999", "overflows"),
        ("--fast", "unknown option"),
        ("striped", "striped: there is no such partition"),
        ("blocked,whole", "`blocked` is not a rule"),
        ("tiled:0", "a tile cannot be empty"),
        ("--grid 2x2 blocked@0,whole", "unbound"),
    ] {
        let error = run(arguments).unwrap_err().to_string();
        assert!(error.contains(why), "{arguments}: {error}");
    }
}
