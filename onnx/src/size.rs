//! Integers that may depend on symbolic axes.

use std::collections::{BTreeMap, BTreeSet};
use std::fmt::{self, Display};
use std::ops::{Add, Div, Mul, Sub};
use std::rc::Rc;

use crate::limits::MOST_EXTENT;

/// A size that takes more factors than this to write is not followed further.
const LONGEST: usize = 48;

/// A sum of multiples of products. The constant is the multiple of the empty product.
#[derive(Clone, Debug, Default, PartialEq, Eq, PartialOrd, Ord)]
pub struct Size(Rc<BTreeMap<Product, i64>>);

/// Sorted.
type Product = Vec<Rc<Factor>>;

#[derive(Debug, PartialEq, Eq, PartialOrd, Ord)]
enum Factor {
    Dim(String),
    /// Products are not multiplied out, so that a reshape can cancel their factors.
    Sum(Size),
    /// Rounded down.
    Div(Size, Size),
    Min(Size, Size),
    Max(Size, Size),
}

impl Size {
    pub fn dim(name: &str) -> Size {
        Size::of(Factor::Dim(name.to_owned()))
    }

    fn of(factor: Factor) -> Size {
        Size::sum([(vec![Rc::new(factor)], 1)])
    }

    /// Each term has a product of its own.
    fn sum(terms: impl IntoIterator<Item = (Product, i64)>) -> Size {
        Size(Rc::new(terms.into_iter().filter(|term| term.1 != 0).collect()))
    }

    pub fn product<'a>(sizes: impl IntoIterator<Item = &'a Size>) -> Size {
        sizes.into_iter().fold(1.into(), |product, size| product * size)
    }

    pub fn fixed(&self) -> Option<i64> {
        self.0.keys().all(Vec::is_empty).then(|| self.constant())
    }

    pub fn is(&self, value: i64) -> bool {
        self.fixed() == Some(value)
    }

    fn constant(&self) -> i64 {
        self.0.get(&Vec::new()).copied().unwrap_or(0)
    }

    /// The factor that this is, with no multiple and nothing added.
    fn lone(&self) -> Option<&Factor> {
        match self.0.iter().next() {
            Some((product, 1)) if self.0.len() == 1 && product.len() == 1 => Some(&product[0]),
            _ => None,
        }
    }

    /// Whether this is no more than `other`, whatever the dims are.
    pub fn never_exceeds(&self, other: &Size) -> bool {
        (other - self).range().0 >= 0
            || matches!(self.lone(), Some(Factor::Min(a, b)) if a.never_exceeds(other) || b.never_exceeds(other))
            || matches!(other.lone(), Some(Factor::Max(a, b)) if a == self || b == self)
    }

    pub fn at_most(&self, limit: impl Into<Size>) -> Size {
        match limit.into() {
            limit if self.never_exceeds(&limit) => self.clone(),
            limit if limit.never_exceeds(self) => limit,
            limit => Size::of(Factor::Min(self.clone(), limit)),
        }
    }

    pub fn at_least(&self, limit: impl Into<Size>) -> Size {
        match limit.into() {
            limit if limit.never_exceeds(self) => self.clone(),
            limit if self.never_exceeds(&limit) => limit,
            limit => Size::of(Factor::Max(self.clone(), limit)),
        }
    }

    /// The extent of an axis of this size. As in the compiler, shortening one twice is shortening it once.
    pub fn extent(&self) -> Size {
        match (self - self.constant()).lone() {
            Some(Factor::Max(inner, floor)) if floor.is(0) && self.constant() < 0 => {
                (inner + self.constant()).at_least(0)
            }
            _ => self.at_least(0),
        }
    }

    /// The quotient by a positive number, rounded up.
    pub fn div_ceil(&self, divisor: i64) -> Size {
        (self + (divisor - 1)) / divisor
    }

    /// The lowest and highest value.
    pub fn range(&self) -> (i64, i64) {
        self.0.iter().fold((0, 0), |total: (i64, i64), (product, &multiple)| {
            let (low, high) = product.iter().fold((multiple, multiple), |(a, b): (i64, i64), factor| {
                let (c, d) = factor.range();
                let ends =
                    [a.saturating_mul(c), a.saturating_mul(d), b.saturating_mul(c), b.saturating_mul(d)];
                (ends.into_iter().fold(i64::MAX, i64::min), ends.into_iter().fold(i64::MIN, i64::max))
            });
            (total.0.saturating_add(low), total.1.saturating_add(high))
        })
    }

    /// The value, if `dims` has each dim that it depends on.
    pub fn eval(&self, dims: &BTreeMap<String, i64>) -> Option<i64> {
        let factor = |factor: &Factor| match factor {
            Factor::Dim(name) => dims.get(name).copied(),
            Factor::Sum(sum) => sum.eval(dims),
            Factor::Div(a, b) => Some(floor_div(a.eval(dims)?, b.eval(dims)?)),
            Factor::Min(a, b) => Some(a.eval(dims)?.min(b.eval(dims)?)),
            Factor::Max(a, b) => Some(a.eval(dims)?.max(b.eval(dims)?)),
        };
        self.0.iter().try_fold(0i64, |total, (product, &multiple)| {
            let term =
                product.iter().try_fold(multiple, |term, each| Some(term.saturating_mul(factor(each)?)));
            Some(total.saturating_add(term?))
        })
    }

    fn visit(&self, each: &mut dyn FnMut(&Factor)) {
        for factor in self.0.keys().flatten() {
            each(factor);
            match &**factor {
                Factor::Dim(_) => {}
                Factor::Sum(sum) => sum.visit(each),
                Factor::Div(a, b) | Factor::Min(a, b) | Factor::Max(a, b) => {
                    a.visit(each);
                    b.visit(each);
                }
            }
        }
    }

    /// The dims that any of these depends on.
    pub fn dims<'a>(sizes: impl IntoIterator<Item = &'a Size>) -> BTreeSet<String> {
        let mut dims = BTreeSet::new();
        let mut add = |factor: &Factor| {
            if let Factor::Dim(name) = factor {
                dims.insert(name.clone());
            }
        };
        sizes.into_iter().for_each(|size| size.visit(&mut add));
        dims
    }

    /// Whether every number in its sum is within the limit on an axis.
    pub fn has_small_multiples(&self) -> bool {
        self.0.values().all(|multiple| (-MOST_EXTENT..=MOST_EXTENT).contains(multiple))
    }

    /// How many factors it takes to write.
    pub fn length(&self) -> usize {
        let mut length = 0;
        self.visit(&mut |_| length += 1);
        length
    }

    pub fn is_long(&self) -> bool {
        self.length() > LONGEST
    }

    fn scaled(&self, by: i64) -> Size {
        Size::sum(self.0.iter().map(|(product, multiple)| (product.clone(), multiple.saturating_mul(by))))
    }

    /// This as a multiple of one product.
    fn factorised(&self) -> (i64, Product) {
        if self.0.len() <= 1 {
            return self.0.iter().next().map_or((0, Vec::new()), |(product, &k)| (k, product.clone()));
        }
        let common = self.0.values().fold(0, |common, multiple| gcd(common, multiple.unsigned_abs()));
        let common = i64::try_from(common).unwrap_or(1);
        let sum = self.0.iter().map(|(product, multiple)| (product.clone(), multiple / common));
        (common, vec![Rc::new(Factor::Sum(Size::sum(sum)))])
    }

    fn multiple_of(multiple: i64, mut product: Product) -> Size {
        product.sort();
        match product.first().map(|factor| &**factor) {
            Some(Factor::Sum(sum)) if product.len() == 1 => sum.scaled(multiple),
            _ => Size::sum([(product, multiple)]),
        }
    }

    fn plus(&self, other: &Size) -> Size {
        let mut terms = BTreeMap::clone(&self.0);
        for (product, multiple) in other.0.iter() {
            let total = terms.entry(product.clone()).or_default();
            *total = total.saturating_add(*multiple);
        }
        Size::sum(terms)
    }

    fn minus(&self, other: &Size) -> Size {
        self.plus(&other.scaled(-1))
    }

    fn times(&self, other: &Size) -> Size {
        let ((a, left), (b, right)) = (self.factorised(), other.factorised());
        Size::multiple_of(a.saturating_mul(b), [left, right].concat())
    }

    fn over(&self, divisor: &Size) -> Size {
        match (self.fixed(), divisor.fixed()) {
            (Some(a), Some(b)) => return floor_div(a, b).into(),
            (_, Some(by @ 1..)) => {
                let divisible = self.0.iter().filter(|term| term.0.is_empty() || term.1 % by == 0);
                let whole = Size::sum(divisible.map(|(product, k)| (product.clone(), k.div_euclid(by))));
                let rest = self - &whole * by;
                return if rest.fixed().is_some() {
                    whole
                } else {
                    whole + Size::of(Factor::Div(rest, by.into()))
                };
            }
            _ => {}
        }
        let ((multiple, mut factors), (by, cancelled)) = (self.factorised(), divisor.factorised());
        let mut cancel = |factor| factors.iter().position(|own| own == factor).map(|at| factors.remove(at));
        if by > 0 && cancelled.iter().all(|factor| cancel(factor).is_some()) {
            return Size::multiple_of(multiple, factors) / by;
        }
        Size::of(Factor::Div(self.clone(), divisor.clone()))
    }

    /// The text to write as an operand of `*`, `/` or `%`.
    pub fn tight(&self) -> String {
        let is_word =
            self.fixed().is_some() || self.lone().is_some_and(|lone| !matches!(lone, Factor::Div(..)));
        if is_word { self.to_string() } else { format!("({self})") }
    }
}

impl Factor {
    fn range(&self) -> (i64, i64) {
        match self {
            Factor::Dim(_) => (0, MOST_EXTENT),
            Factor::Sum(sum) => sum.range(),
            Factor::Div(a, b) => match (a.range(), b.range()) {
                ((low, high), (by @ 1.., most)) if by == most => (floor_div(low, by), floor_div(high, by)),
                ((0.., high), (0.., _)) => (0, high),
                _ => (-i64::MAX, i64::MAX),
            },
            Factor::Min(a, b) | Factor::Max(a, b) => {
                let pick = if matches!(self, Factor::Min(..)) { i64::min } else { i64::max };
                let (a, b) = (a.range(), b.range());
                (pick(a.0, b.0), pick(a.1, b.1))
            }
        }
    }
}

/// The language's division: it rounds down, and gives 0 for a zero divisor.
fn floor_div(a: i64, b: i64) -> i64 {
    let Some(quotient) = a.checked_div(b) else { return 0 };
    quotient - i64::from(a % b != 0 && (a < 0) != (b < 0))
}

fn gcd(a: u64, b: u64) -> u64 {
    if b == 0 { a } else { gcd(b, a % b) }
}

impl From<i64> for Size {
    fn from(value: i64) -> Size {
        Size::sum([(Vec::new(), value)])
    }
}

impl From<&Size> for Size {
    fn from(size: &Size) -> Size {
        size.clone()
    }
}

macro_rules! operators {
    ($($name:ident $method:ident $by:ident,)*) => {$(
        impl<T: Into<Size>> $name<T> for &Size {
            type Output = Size;
            fn $method(self, other: T) -> Size {
                self.$by(&other.into())
            }
        }

        impl<T: Into<Size>> $name<T> for Size {
            type Output = Size;
            fn $method(self, other: T) -> Size {
                self.$by(&other.into())
            }
        }
    )*};
}

operators!(Add add plus, Sub sub minus, Mul mul times, Div div over,);

impl Display for Size {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        if let Some(value) = self.fixed() {
            return write!(f, "{value}");
        }
        let mut terms: Vec<_> = self.0.iter().collect();
        terms.sort_by_key(|(product, multiple)| (**multiple < 0, product.is_empty()));
        for (at, (product, &multiple)) in terms.into_iter().enumerate() {
            let sign = [["", "-"], [" + ", " - "]][usize::from(at > 0)][usize::from(multiple < 0)];
            let number = Some(multiple.unsigned_abs()).filter(|&number| number != 1 || product.is_empty());
            let is_alone = number.is_none() && product.len() == 1 && sign != "-";
            let factors = product.iter().map(|factor| match &**factor {
                Factor::Dim(name) => name.clone(),
                Factor::Sum(sum) => format!("({sum})"),
                Factor::Div(a, b) if is_alone => format!("{} / {}", a.tight(), b.tight()),
                Factor::Div(a, b) => format!("({} / {})", a.tight(), b.tight()),
                Factor::Min(a, b) => format!("min({a}, {b})"),
                Factor::Max(a, b) => format!("max({a}, {b})"),
            });
            let words: Vec<String> =
                number.map(|number| number.to_string()).into_iter().chain(factors).collect();
            write!(f, "{sign}{}", words.join(" * "))?;
        }
        Ok(())
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn sizes_simplify_and_print_as_source() {
        let (n, m) = (Size::dim("N"), Size::dim("M"));
        for (size, text) in [
            ((&n + &m) * &n * 768 / (&n * 12 * (&m + &n)), "64"),
            ((&n - 1) / 2 + 1, "(N + 1) / 2"),
            (Size::from(5) - &n / 2 * 3, "5 - 3 * (N / 2)"),
            (Size::from(0) - &n / 2, "-(N / 2)"),
            (((&n - 2).extent() - 2).extent(), "max(N - 4, 0)"),
            (n.at_most(512).at_least(&n), "N"),
            (n.at_most(i64::MAX), "N"),
        ] {
            assert_eq!(size.to_string(), text);
        }
    }
}
