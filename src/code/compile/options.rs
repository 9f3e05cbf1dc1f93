//! The user's compiler options, and the architecture to ask for.

/// The short and the long name of an option.
pub(super) type Name = [&'static str; 2];

pub(super) const ARCHITECTURE: Name = ["-arch", "--gpu-architecture"];
pub(super) const STANDARD: Name = ["-std", "--std"];
pub(super) const INCLUDE_DIR: Name = ["-I", "--include-path"];
pub(super) const PRE_INCLUDE: Name = ["-include", "--pre-include"];
pub(super) const DEFINE: Name = ["-D", "--define-macro"];

/// The value of each use of an option, whether it follows `=`, a space, nothing, or stands alone; and the other options.
pub(super) fn split<'a>(
    options: impl IntoIterator<Item = &'a str>,
    [short, long]: Name,
) -> (Vec<&'a str>, Vec<&'a str>) {
    let (mut options, mut values, mut others) = (options.into_iter().map(str::trim), Vec::new(), Vec::new());
    while let Some(option) = options.next() {
        let rest = option.strip_prefix(long).or_else(|| option.strip_prefix(short));
        match rest.map(|rest| rest.trim_start_matches(['=', ' '])) {
            Some("") => values.push(options.next().unwrap_or_default()),
            Some(value) => values.push(value),
            None => others.push(option),
        }
    }
    (values, others)
}

pub(super) fn values(options: &[String], name: Name) -> Vec<&str> {
    split(options.iter().map(String::as_str), name).0
}

/// The architectures that a compiler knows, such as 86.
pub(super) struct Architectures(pub Vec<u32>);

impl Architectures {
    pub fn has(&self, (major, minor): (u32, u32)) -> bool {
        self.0.contains(&(10 * major + minor))
    }

    /// The GPU's own, or else PTX for the nearest older one, which the driver compiles.
    pub fn best(&self, capability @ (major, minor): (u32, u32)) -> Option<String> {
        let nearest = self.0.iter().filter(|&&known| known <= 10 * major + minor).max()?;
        Some(format!("{}_{nearest}", if self.has(capability) { "sm" } else { "compute" }))
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_newer_gpu_gets_ptx_and_an_older_one_nothing() {
        let best = [(7, 0), (8, 6), (8, 9), (12, 0)].map(|it| Architectures(vec![75, 86, 90]).best(it));
        assert_eq!(
            best.each_ref().map(Option::as_deref),
            [None, Some("sm_86"), Some("compute_86"), Some("compute_90")]
        );
    }

    #[test]
    fn every_spelling_of_an_option_is_split_off() {
        let options = ["-Ia", "-G", "-I", "b c", "--include-path=d", "-I e", "-include=f"];
        assert_eq!(split(options, INCLUDE_DIR), (vec!["a", "b c", "d", "e"], vec!["-G", "-include=f"]));
    }
}
