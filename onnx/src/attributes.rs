//! Reading a node's attributes.

use crate::Tensor;
use crate::limits::{MOST_EXTENT, MOST_ITEMS};
use crate::names::quoted;
use crate::op::{Op, Result};
use crate::proto::{Attribute, AttributeType};

impl Op<'_> {
    fn attribute(&self, name: &'static str, kind: AttributeType) -> Result<Option<&Attribute>> {
        self.ignore(name);
        match self.node.attribute.iter().find(|attribute| attribute.name == name) {
            Some(found) if found.r#type != kind as i32 => refuse!("`{name}` should be of type {kind:?}"),
            found => Ok(found),
        }
    }

    /// Accepts an attribute that has no bearing on the result.
    pub fn ignore(&self, name: &'static str) {
        self.read_attributes.borrow_mut().insert(name);
    }

    pub fn maybe_int(&self, name: &'static str) -> Result<Option<i64>> {
        Ok(self.attribute(name, AttributeType::Int)?.map(|attribute| attribute.i))
    }

    pub fn int(&self, name: &'static str, default: i64) -> Result<i64> {
        Ok(self.maybe_int(name)?.unwrap_or(default))
    }

    pub fn flag(&self, name: &'static str, default: bool) -> Result<bool> {
        Ok(self.int(name, default.into())? != 0)
    }

    /// A number of things, which is at least 1.
    pub fn count(&self, name: &'static str, default: Option<i64>) -> Result<i64> {
        match self.maybe_int(name)?.or(default) {
            Some(count @ 1..=MOST_EXTENT) => Ok(count),
            Some(count) => refuse!("`{name}` cannot be {count}"),
            None => self.required(name, None),
        }
    }

    pub fn required<T>(&self, name: &str, value: Option<T>) -> Result<T> {
        value.ok_or_else(|| format!("it lacks `{name}`").into())
    }

    /// A list of axes, sizes or the like.
    pub fn ints(&self, name: &'static str) -> Result<Option<Vec<i64>>> {
        match self.elements(name)? {
            Some(ints) if ints.len() > MOST_ITEMS => {
                refuse!("`{name}` has {} items, and the limit is {MOST_ITEMS}", ints.len())
            }
            ints => Ok(ints),
        }
    }

    /// A list of integers of any length.
    pub fn elements(&self, name: &'static str) -> Result<Option<Vec<i64>>> {
        Ok(self.attribute(name, AttributeType::Ints)?.map(|attribute| attribute.ints.clone()))
    }

    pub fn maybe_float(&self, name: &'static str) -> Result<Option<f64>> {
        Ok(self.attribute(name, AttributeType::Float)?.map(|attribute| attribute.f.into()))
    }

    pub fn float(&self, name: &'static str, default: f32) -> Result<f64> {
        Ok(self.maybe_float(name)?.unwrap_or(default.into()))
    }

    pub fn floats(&self, name: &'static str) -> Result<Option<Vec<f64>>> {
        let attribute = self.attribute(name, AttributeType::Floats)?;
        Ok(attribute.map(|attribute| attribute.floats.iter().map(|&value| value.into()).collect()))
    }

    pub fn text(&self, name: &'static str) -> Result<Option<String>> {
        Ok(self.attribute(name, AttributeType::String)?.map(|found| String::from_utf8_lossy(&found.s).into()))
    }

    pub fn texts(&self, name: &'static str) -> Result<Option<Vec<String>>> {
        let attribute = self.attribute(name, AttributeType::Strings)?;
        Ok(attribute
            .map(|found| found.strings.iter().map(|text| String::from_utf8_lossy(text).into()).collect()))
    }

    /// One of `choices`, the first of which is the default.
    pub fn choice(&self, name: &'static str, choices: &[&'static str]) -> Result<&'static str> {
        let Some(text) = self.text(name)?.filter(|text| !text.is_empty()) else { return Ok(choices[0]) };
        let chosen = choices.iter().copied().find(|&choice| choice == text);
        chosen.ok_or_else(|| format!("the {name} {} is not supported", quoted(&text)).into())
    }

    pub fn tensor(&self, name: &'static str) -> Result<Option<Tensor>> {
        let stored = self.attribute(name, AttributeType::Tensor)?.and_then(|found| found.t.as_deref());
        let read =
            |stored| Tensor::read(stored, self.surroundings).map_err(|cause| format!("`{name}`: {cause}"));
        Ok(stored.map(read).transpose()?)
    }
}
