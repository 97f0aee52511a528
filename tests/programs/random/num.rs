//! What the generator knows of a float: enough to say how far a correct compiler may be from the
//! interpreter, and to keep a value that may differ away from comparisons and rounding.

use tegula_ir::scalar::Elem;

#[derive(Clone, Copy, Debug, PartialEq)]
pub struct Num {
    /// No magnitude is larger, unless it is wild.
    pub max: f64,
    /// How far two correct results may be apart.
    pub error: f64,
    /// It is a whole multiple of two to the minus this.
    pub grid: Option<i32>,
    /// It may be huge, infinite or NaN.
    pub is_wild: bool,
    /// The language leaves the sign of a zero open.
    pub is_signless: bool,
}

/// The distance from 1 to the next float.
pub fn epsilon(elem: Elem) -> f64 {
    match elem {
        Elem::F64 => f64::EPSILON,
        Elem::F16 => 1.0 / 1024.0,
        Elem::Bf16 => 1.0 / 128.0,
        _ => f32::EPSILON.into(),
    }
}

impl Num {
    /// What a value that goes round a loop is kept to.
    pub const SMALL: Num = Num { is_signless: true, ..Num::whole(16.0) };
    pub const WILD: Num = Num { is_wild: true, grid: None, ..Num::whole(1.0) };

    pub const fn whole(max: f64) -> Num {
        Num { max: max.max(1.0), error: 0.0, grid: Some(0), is_wild: false, is_signless: false }
    }

    pub fn is_exact(self) -> bool {
        self.error == 0.0
    }

    pub fn is_small(self) -> bool {
        self.join(Num::SMALL) == Num::SMALL
    }

    /// Whether the type holds it, and any partial sum of that size, without rounding.
    pub fn fits(self, elem: Elem) -> bool {
        let steps = |grid| self.max * 2f64.powi(grid);
        self.is_exact() && !self.is_wild && self.grid.is_some_and(|grid| steps(grid) * epsilon(elem) <= 1.0)
    }

    /// One or the other.
    pub fn join(self, other: Num) -> Num {
        Num {
            max: self.max.max(other.max),
            error: self.error.max(other.error),
            grid: self.grid.zip(other.grid).map(|(a, b)| a.max(b)),
            is_wild: self.is_wild || other.is_wild,
            is_signless: self.is_signless || other.is_signless,
        }
    }

    pub fn plus(self, other: Num) -> Num {
        Num { max: self.max + other.max, error: self.error + other.error, ..self.join(other) }
    }

    pub fn times(self, other: Num) -> Num {
        let error = self.error * (other.max + other.error) + other.error * self.max;
        let grid = self.grid.zip(other.grid).map(|(a, b)| a + b);
        Num { max: self.max * other.max, error, grid, ..self.join(other) }
    }

    /// The sum of at most this many.
    pub fn repeated(self, count: usize) -> Num {
        let count = count.max(1) as f64;
        Num { max: self.max * count, error: self.error * count, is_signless: true, ..self }
    }

    /// After one correct rounding, which gives the same bits everywhere if the operands do.
    pub fn rounded(self, elem: Elem) -> Num {
        match (self.fits(elem), self.is_exact()) {
            (true, _) => self,
            (false, true) => Num { grid: None, ..self },
            (false, false) => self.loosely(elem, 1.0),
        }
    }

    /// After roundings that the compiler may fuse or regroup, worth so many units in the last place.
    pub fn loosely(self, elem: Elem, ulps: f64) -> Num {
        if self.fits(elem) {
            self
        } else {
            Num { error: self.error + ulps * epsilon(elem) * self.max, grid: None, ..self }
        }
    }
}
