//! A runtime's options, from keywords.

use std::path::PathBuf;
use std::time::Duration;

use cutask::{Builder, Result};
use cutask_bindings::invalid;
use cutask_bindings::options::{self, Value};
use pyo3::prelude::*;
use pyo3::types::PyDict;

use crate::convert::{Count, Seconds};

struct Keyword<'py>(Bound<'py, PyAny>);

pub fn builder(keywords: Option<&Bound<'_, PyDict>>) -> crate::error::Result<Builder> {
    keywords.into_iter().flatten().try_fold(options::builder()?, |builder, (name, value)| {
        Ok(options::set(builder, name.extract()?, &Keyword(value))?)
    })
}

impl<'py> Keyword<'py> {
    fn get<'a, T: FromPyObject<'a, 'py>>(&'a self) -> Result<T> {
        self.0.extract::<T>().map_err(|error| invalid(error.into().value(self.0.py()).to_string()))
    }
}

impl Value for Keyword<'_> {
    fn is_none(&self) -> bool {
        self.0.is_none()
    }

    fn flag(&self) -> Result<bool> {
        self.get()
    }

    fn count(&self) -> Result<usize> {
        self.get().map(|Count(count)| count)
    }

    fn counts(&self) -> Result<Vec<usize>> {
        Ok(self.get::<Vec<Count>>()?.into_iter().map(|it| it.0).collect())
    }

    fn seconds(&self) -> Result<Duration> {
        self.get().map(|Seconds(seconds)| seconds)
    }

    fn text(&self) -> Result<String> {
        self.get()
    }

    fn path(&self) -> Result<PathBuf> {
        self.get()
    }

    fn file(&self) -> Result<Vec<u8>> {
        self.get().map(<[u8]>::to_vec)
    }
}
