//! Attributes.

use std::sync::Arc;

use tegula_ir::attrs::{Attrs, Chunking, Cost, Grain};

use super::{Elaborator, Fallible};
use crate::Diagnostic;
use crate::syntax::ast::{Ast, Attr, AttrArg, AttrValue};

/// Each attribute, with an example of its use.
const KNOWN: [(&str, &str); 8] = [
    ("on", "@on(gpu)"),
    ("requires", "@requires(f16)"),
    ("cost", "@cost(cpu = 14us, fpga = 2ms)"),
    ("keep", "@keep"),
    ("grain", "@grain(4096)` or `@grain(16, dynamic)"),
    ("priority", "@priority(5)"),
    ("deadline", "@deadline(100ms)"),
    ("redundant", "@redundant(3)"),
];

const MAX_REDUNDANCY: i64 = 9;

pub fn attribute_names() -> [&'static str; KNOWN.len()] {
    KNOWN.map(|known| known.0)
}

pub fn unknown_attribute(ast: &Ast, attr: &Attr) -> Option<Diagnostic> {
    let (name, known) = (&ast[attr.name], attribute_names());
    (!known.contains(&name)).then(|| {
        Diagnostic::error(attr.name.span, format!("unknown attribute `@{name}`"))
            .suggest(name, known)
            .hint(format!("the attributes are `{}`", known.join("`, `")))
    })
}

impl Elaborator<'_> {
    /// Runs `inner` with `attrs` on the nodes that it adds.
    pub(super) fn covered<T>(&mut self, attrs: Attrs, inner: impl FnOnce(&mut Self) -> T) -> T {
        if attrs == *self.attrs {
            return inner(self);
        }
        let outer = std::mem::replace(&mut self.attrs, Arc::new(attrs));
        let result = inner(self);
        self.attrs = outer;
        result
    }

    /// The attributes in force, after those of a statement or task.
    pub(super) fn attributes(&mut self, list: &[Attr]) -> Fallible<Attrs> {
        self.distinct(list.iter().map(|attr| attr.name))?;
        let mut attrs = Attrs::clone(&self.attrs);
        self.all(list, |this, attr| this.attribute(attr, &mut attrs))?;
        Ok(attrs)
    }

    fn attribute(&mut self, attr: &Attr, attrs: &mut Attrs) -> Fallible<()> {
        if let Some(unknown) = unknown_attribute(self.ast, attr) {
            return self.fail(unknown);
        }
        match (&self.ast[attr.name], &attr.args[..]) {
            ("keep", []) => attrs.keep = true,
            ("on", [device]) => attrs.on = Some((self.word(attr, device)?, attr.span)),
            ("requires", features @ [_, ..]) => {
                for feature in self.all(features, |this, feature| this.word(attr, feature))? {
                    if !attrs.requires.contains(&feature) {
                        attrs.requires.push(feature);
                    }
                }
            }
            ("cost", times @ [_, ..]) => {
                self.distinct(times.iter().filter_map(|time| time.key))?;
                let times = self.all(times, |this, time| match (time.key, time.value) {
                    (Some(device), AttrValue::Nanoseconds(time)) => Ok((this.ast[device].to_owned(), time)),
                    _ => this.misused(attr, Some(time)),
                })?;
                attrs.cost = Some(Cost { group: self.cost_groups, times, span: attr.span });
                self.cost_groups += 1;
            }
            ("grain", [elements, chunking @ ..]) if chunking.len() < 2 => {
                let elements = self.count(attr, elements, 1, i32::MAX.into())? as u64;
                let chunking =
                    match chunking.first().map(|word| self.word(attr, word)).transpose()?.as_deref() {
                        Some("static") => Chunking::Static,
                        Some("dynamic") => Chunking::Dynamic,
                        Some("guided") | None => Chunking::Guided,
                        Some(_) => {
                            return self.error(chunking[0].span, "expected `static`, `dynamic` or `guided`");
                        }
                    };
                attrs.grain = Some(Grain { elements, chunking });
            }
            ("priority", [level]) => {
                attrs.priority = Some(self.count(attr, level, i32::MIN.into(), i32::MAX.into())? as i32)
            }
            ("deadline", &[AttrArg { key: None, value: AttrValue::Nanoseconds(time), .. }]) => {
                if attrs.deadline.is_none_or(|(outer, _)| time <= outer) {
                    attrs.deadline = Some((time, attr.span));
                }
            }
            ("redundant", [copies]) => {
                attrs.redundant = Some(self.count(attr, copies, 1, MAX_REDUNDANCY)? as u8)
            }
            _ => return self.misused(attr, None),
        }
        Ok(())
    }

    fn misused<T>(&mut self, attr: &Attr, arg: Option<&AttrArg>) -> Fallible<T> {
        let name = &self.ast[attr.name];
        let example = KNOWN.iter().find(|known| known.0 == name).map_or("", |known| known.1);
        let error = Diagnostic::error(
            arg.map_or(attr.span, |arg| arg.span),
            format!("wrong arguments for `@{name}`"),
        );
        self.fail(error.hint(format!("it is written like `{example}`")))
    }

    fn word(&mut self, attr: &Attr, arg: &AttrArg) -> Fallible<String> {
        match (arg.key, arg.value) {
            (None, AttrValue::Elem(elem)) => Ok(elem.name().into()),
            (None, AttrValue::Expr(e)) if let Some(name) = self.ast.lone_name(e) => Ok(self.ast[name].into()),
            _ => self.misused(attr, Some(arg)),
        }
    }

    fn count(&mut self, attr: &Attr, arg: &AttrArg, min: i64, max: i64) -> Fallible<i64> {
        let (None, AttrValue::Expr(e)) = (arg.key, arg.value) else { return self.misused(attr, Some(arg)) };
        match self.constant_int(e, "the argument of an attribute")? {
            count if (min..=max).contains(&count) => Ok(count),
            count => self.error(
                arg.span,
                format!("`@{}` takes a number from {min} to {max}, not {count}", &self.ast[attr.name]),
            ),
        }
    }
}
