//! A runtime's options, from text.

use std::path::PathBuf;
use std::time::Duration;

use cutask::{Builder, Result};
use cutask_bindings::invalid;
use cutask_bindings::options::{self, Value, choice};

struct Text<'a>(&'a str);

pub fn builder(text: &str) -> Result<Builder> {
    text.split(',').map(str::trim).filter(|it| !it.is_empty()).try_fold(
        options::builder()?,
        |builder, option| {
            let no_value =
                || invalid(format!("the option `{option}` has no value; write `name=value,name=value`"));
            let (name, value) = option.split_once('=').ok_or_else(no_value)?;
            options::set(builder, name.trim(), &Text(value.trim()))
        },
    )
}

impl Value for Text<'_> {
    fn is_none(&self) -> bool {
        self.0.is_empty()
    }

    fn flag(&self) -> Result<bool> {
        choice(self.0, &[("0", false), ("1", true), ("false", false), ("true", true)])
    }

    fn count(&self) -> Result<usize> {
        self.0.parse().map_err(|_| invalid(format!("{:?} is not a whole number from 0", self.0)))
    }

    fn counts(&self) -> Result<Vec<usize>> {
        self.0.split_whitespace().map(|it| Text(it).count()).collect()
    }

    fn seconds(&self) -> Result<Duration> {
        let seconds = self.0.parse().ok().and_then(|it| Duration::try_from_secs_f64(it).ok());
        seconds.ok_or_else(|| invalid(format!("{:?} is not a number of seconds", self.0)))
    }

    fn text(&self) -> Result<String> {
        Ok(self.0.into())
    }

    fn path(&self) -> Result<PathBuf> {
        Ok(self.0.into())
    }

    fn file(&self) -> Result<Vec<u8>> {
        std::fs::read(self.0).map_err(|error| invalid(format!("cannot read {:?}: {error}", self.0)))
    }
}
