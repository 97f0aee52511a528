//! Reads of tensors, by subscripts that are proved in range or that have a mode.

use tegula_ir::scalar::Elem;

use super::{Binder, Extent, Generator, Scope, Tensor, Value, count, list};

pub const MODES: [&str; 4] = [".clamp", ".zero", ".mirror", ".wrap"];

impl Generator {
    /// Reads a table by subscripts that are proved from their type or from a constant's values.
    pub(super) fn lookup(&mut self) {
        let (source, length) = (self.source(true), self.pick(&[2, 4, 8, 9, 16, 32, 256]));
        let table = self.fresh(self.any_elem(), vec![Extent::literal(length)]);
        let order = self.name("K");
        let places = list(self.shuffled((0..length.min(16)).collect()));
        self.items.borrow_mut().push(format!("const {order} = [{places}];"));
        self.define(source.shape.clone(), |this, scope| {
            let key = match source.num.get().is_exact() && !this.one_in(4) {
                true => source.at("", &this.axes(scope)).text,
                false => format!("i32({})", this.affine(scope)),
            };
            let index = match this.range(0..=2) {
                0 => format!("{order}.wrap[i32({key})]"),
                _ if length == 256 => format!("u8({key})"),
                1 => format!("clamp(i32({key}), 0, {})", length - 1),
                _ => format!("u32({key}) % {length}"),
            };
            if scope.allows(table.num.get()) {
                table.at("", &[index])
            } else {
                Value::new(format!("i32({index})"), Elem::I32)
            }
        });
    }

    /// Splits an axis in two or joins two by arithmetic on subscripts, or correlates along one.
    pub(super) fn regroup(&mut self) {
        let source = self.source(false);
        let (axis, by) = (self.range(0..=source.shape.len() - 1), self.range(2..=4));
        let (extent, mut shape) = (source.shape[axis].clone(), source.shape.clone());
        let next =
            source.shape.get(axis + 1).filter(|next| next.is_never_empty() && extent.is_fixed).cloned();
        let kind = self.range(0..=2);
        match (kind, &next) {
            (0, Some(next)) if !extent.text.contains(' ') => {
                shape.splice(axis..axis + 2, [extent.derived("*", next.max, extent.max * next.max)]);
                self.define(shape, |this, scope| {
                    let mut at = this.axes(scope);
                    at.splice(
                        axis..=axis,
                        ["/", "%"].map(|op| format!("{} {op} {}", at[axis], next.max)).to_vec(),
                    );
                    source.at("", &at)
                });
            }
            (1, _) if shape.len() < 6 => {
                let parts =
                    self.shuffled(vec![extent.derived("/", by, extent.max / by), Extent::literal(by)]);
                let is_swapped = parts[0] == Extent::literal(by);
                shape.splice(axis..=axis, parts);
                self.define(shape, |this, scope| {
                    let mut at = this.axes(scope);
                    let (high, low) =
                        (&at[axis + usize::from(is_swapped)], &at[axis + usize::from(!is_swapped)]);
                    let joined = format!("{by} * {high} + {low}");
                    at.splice(axis..axis + 2, [joined]);
                    source.at("", &at)
                });
            }
            _ if count(&shape) * self.scope.points * extent.max > 8 * self.most_points
                || extent.text.contains(' ') => {}
            _ => {
                self.define(shape, |this, scope| {
                    let (mut at, lag, elem) = (this.axes(scope), this.name("k"), this.working_elem(&source));
                    let binder = format!("{lag} < {} - {}", extent.text, at[axis]);
                    let ahead = format!("{} + {lag}", std::mem::replace(&mut at[axis], lag.clone()));
                    let near = source.at("", &at).cast(elem);
                    at[axis] = ahead;
                    this.reduce(
                        scope,
                        &binder,
                        near.mul(scope, source.at("", &at).cast(elem)),
                        extent.max,
                        false,
                    )
                });
            }
        }
    }

    /// A read of some tensor of this type, if there is one that can be read here.
    pub(super) fn load(&self, scope: &Scope, suits: impl Fn(Elem) -> bool) -> Option<Value> {
        let broadcasts =
            |t: &Tensor| scope.whole.as_ref().is_none_or(|to| t.unbounded == 0 && to.ends_with(&t.shape));
        let tensor = self.tensor(scope, |tensor| suits(tensor.elem) && broadcasts(tensor))?;
        if scope.whole.is_some() { Some(tensor.whole()) } else { self.read(scope, &tensor) }
    }

    pub(super) fn read(&self, scope: &Scope, tensor: &Tensor) -> Option<Value> {
        let mut used = Vec::new();
        let mut plain = |(axis, extent): (usize, &Extent)| match tensor.unbounded >> axis & 1 {
            0 => self.proved(scope, extent, &mut used),
            _ if self.one_in(12) => self.data_index(scope).map(|index| format!("i32(u8({index}))")),
            _ => Some(self.near(scope, extent, &mut used)),
        };
        let subscripts: Option<Vec<_>> = tensor.shape.iter().enumerate().rev().map(&mut plain).collect();
        if let Some(mut subscripts) = subscripts.filter(|_| tensor.unbounded != 0 || !self.one_in(5)) {
            subscripts.reverse();
            return Some(tensor.at("", &subscripts));
        }
        used.clear();
        let mut free = |extent| match self.range(0..=9) {
            0 => self.data_index(scope).unwrap_or_else(|| self.affine(scope)),
            1 | 2 => self.affine(scope),
            _ => self.near(scope, extent, &mut used),
        };
        let mut subscripts: Vec<_> = tensor.shape.iter().rev().map(&mut free).collect();
        subscripts.reverse();
        (tensor.unbounded == 0).then(|| tensor.at(self.pick(&MODES), &subscripts))
    }

    /// A binder that runs over `extent`: the last that is not `used` yet, as a rule.
    fn binder<'a>(&self, scope: &'a Scope, extent: &Extent, used: &mut Vec<String>) -> Option<&'a Binder> {
        let all = || scope.binders.iter().filter(|binder| binder.within.as_ref() == Some(extent));
        let unused = all().rfind(|binder| !used.contains(&binder.name)).filter(|_| !self.one_in(6));
        let binder = unused.or_else(|| self.recent(all()))?;
        used.push(binder.name.clone());
        Some(binder)
    }

    /// A subscript that the compiler must be able to prove in range.
    pub(super) fn proved(&self, scope: &Scope, extent: &Extent, used: &mut Vec<String>) -> Option<String> {
        let (n, k) = (&extent.text, self.range(1..=3));
        let Some(Binder { name: i, .. }) = self.binder(scope, extent, used) else {
            return extent.is_never_empty().then(|| match self.range(0..=2) {
                0 => format!("({}) % {n}", self.affine(scope)),
                _ => self.range(0..=extent.max - 1).to_string(),
            });
        };
        Some(match self.range(0..=23) {
            0 => format!("{n} - 1 - {i}"),
            1 => format!("{i} / {k}"),
            2 => format!("({i} + {k}) % {n}"),
            3 => format!("min({i} + {k}, {n} - 1)"),
            4 => format!("max({i} - {k}, 0)"),
            5 => self.pick(&[
                format!("{i} & {}", 2 * k),
                format!("{i} >> 1"),
                format!("{i} % {k}"),
                format!("i64({i})"),
            ]),
            6 => self.data_index(scope).map_or(i.clone(), |index| format!("clamp(i32({index}), 0, {n} - 1)")),
            _ => i.clone(),
        })
    }

    /// A subscript near a binder of `extent`, which may be out of range.
    fn near(&self, scope: &Scope, extent: &Extent, used: &mut Vec<String>) -> String {
        match self.binder(scope, extent, used) {
            Some(binder) if self.one_in(3) => binder.name.clone(),
            Some(binder) => format!("{} + {}", binder.name, self.between(-3..=3)),
            None => self.affine(scope),
        }
    }

    /// An `i32` made of binders and small numbers.
    pub(super) fn affine(&self, scope: &Scope) -> String {
        let offset = self.between(-3..=5);
        let binder = || self.recent(scope.binders.iter()).map(|binder| &binder.name);
        let (Some(i), Some(j)) = (binder(), binder()) else { return offset.to_string() };
        match self.range(0..=9) {
            0 => format!("{} * {i} + {offset}", self.between(-2..=4)),
            1 => format!("({i} + {offset}) / {}", self.range(2..=3)),
            2 => format!("{i} {} {j}", self.pick(&["+", "-", "^"])),
            3 => format!("{offset} - {i}"),
            4 => offset.to_string(),
            _ => format!("{i} + {offset}"),
        }
    }

    /// An element of an integer tensor.
    pub(super) fn data_index(&self, scope: &Scope) -> Option<String> {
        let tensor = self.tensor(scope, |tensor| tensor.elem.is_int() && tensor.unbounded == 0)?;
        let subscripts: Vec<_> =
            tensor.shape.iter().map(|extent| self.near(scope, extent, &mut Vec::new())).collect();
        Some(tensor.at(self.pick(&MODES), &subscripts).text)
    }
}
