//! Writes a program from a seed, with a loss and its gradient by each float input.
//!
//! Values stay small, and ties between unrelated ones do not happen, so that finite differences are sound.

use fastrand::Rng;

/// The bound of the per-run dim `N`.
pub const BOUND: usize = 5;

type Shape = Vec<String>;
/// Each binder, with the extent that it runs over from 0, if it does.
type Scope = Vec<(String, Option<String>)>;

#[derive(Clone)]
struct Tensor {
    name: String,
    shape: Shape,
}

struct Generator {
    rng: Rng,
    extents: Shape,
    tensors: Vec<Tensor>,
    lines: Vec<String>,
    names: usize,
}

/// A program that computes in `T`, which is for the caller to replace. Its outputs are the loss, and a
/// gradient for each input but the last, which holds subscripts.
pub fn generate(seed: u64) -> String {
    let mut rng = Rng::with_seed(seed.wrapping_mul(0x9e37_79b9_7f4a_7c15));
    let mut extents: Shape = [1..4, 2..7, 5..12].map(|sizes| rng.usize(sizes).to_string()).into();
    let has_dim = rng.u32(..4) == 0;
    extents.extend(has_dim.then(|| "N".to_owned()));
    let mut this = Generator { rng, extents, tensors: Vec::new(), lines: Vec::new(), names: 0 };
    let mut shapes = [0..2, 1..3, 2..4].map(|ranks| this.shape(ranks));
    if has_dim {
        shapes[1][0] = "N".into();
    }
    let inputs = shapes.map(|shape| this.declare(shape));
    for _ in 0..this.rng.usize(1..5) {
        this.statement();
    }
    let loss = this.loss();
    let ports = |prefix: &str| list(inputs.iter().map(|x| format!("{prefix}{}: {}", x.name, ty(&x.shape))));
    let names = |prefix: &str| list(inputs.iter().map(|x| format!("{prefix}{}", x.name)));
    format!(
        "{}task centre<K>(x: T[K]) -> (y: T[K]) {{ let y = x - max[i](x[i]) * sum[i](sin(x[i])); }}\n\
         task slope<K>(x: T[K]) -> (dx: T[K]) {{ let dx = grad(sum[i](sin(x[i] * x.wrap[i + 1])), x); }}\n\
         pipeline random({}, ids: i32[7]) -> (loss: T, {}) {{\n    {}\n    let loss = {loss};\n    \
         let ({}) = grad(loss, {});\n}}\n",
        if has_dim { format!("dim N <= {BOUND};\n") } else { String::new() },
        ports(""),
        ports("d"),
        this.lines.join("\n    "),
        names("d"),
        names(""),
    )
}

fn list(items: impl IntoIterator<Item = impl ToString>) -> String {
    items.into_iter().map(|item| item.to_string()).collect::<Vec<_>>().join(", ")
}

fn bracketed(items: impl IntoIterator<Item = impl ToString>) -> String {
    Some(list(items)).filter(|list| !list.is_empty()).map_or(String::new(), |list| format!("[{list}]"))
}

fn ty(shape: &[String]) -> String {
    format!("T{}", bracketed(shape))
}

fn names(scope: &[(String, Option<String>)]) -> String {
    bracketed(scope.iter().map(|binder| &binder.0))
}

impl Generator {
    fn pick<T: Clone>(&mut self, choices: &[T]) -> T {
        choices[self.rng.usize(..choices.len())].clone()
    }

    fn name(&mut self, stem: &str) -> String {
        self.names += 1;
        format!("{stem}{}", self.names + 100)
    }

    fn shape(&mut self, ranks: std::ops::Range<usize>) -> Shape {
        (0..self.rng.usize(ranks)).map(|_| self.pick(&self.extents.clone())).collect()
    }

    fn declare(&mut self, shape: Shape) -> Tensor {
        let tensor = Tensor { name: self.name("x"), shape };
        self.tensors.push(tensor.clone());
        tensor
    }

    /// Most likely a recent tensor, of at least this rank.
    fn tensor(&mut self, rank: usize) -> Tensor {
        let mut choices: Vec<_> = self.tensors.iter().filter(|t| t.shape.len() >= rank).cloned().collect();
        while choices.len() > 1 && self.rng.u32(..5) < 3 {
            choices.pop();
        }
        choices.pop().expect("an input has two axes")
    }

    /// A binder for each axis, and those in brackets.
    fn bind(&mut self, shape: &[String]) -> (Scope, String) {
        let scope: Scope = shape.iter().map(|extent| (self.name("i"), Some(extent.clone()))).collect();
        let text = bracketed(scope.iter().zip(shape).map(|((name, _), extent)| format!("{name} < {extent}")));
        (scope, text)
    }

    /// A subscript that may be out of range.
    fn subscript(&mut self, scope: &Scope) -> String {
        let offset = self.rng.i32(-3..4);
        if scope.is_empty() {
            return offset.to_string();
        }
        let (i, j, step) = (self.pick(scope).0, self.pick(scope).0, self.pick(&[2, 2, 3, -1, -2, 6]));
        match self.rng.u32(..14) {
            0 => offset.to_string(),
            1 | 2 => format!("{i} + {j} + {offset}"),
            3 | 4 => format!("{step} * {i} + {j} + {offset}"),
            5 => format!("{i} - {step} * {j}"),
            6 => format!("{step} * {i} + {offset}"),
            7 => format!("({i} + {offset}) / {}", self.rng.u32(2..4)),
            8 => format!("({i} + {offset}) % 3"),
            9 => format!("ids.wrap[{i}]"),
            10 => format!("{i} * {j}"),
            _ => format!("{i} + {offset}"),
        }
    }

    fn load(&mut self, scope: &Scope) -> String {
        let (Tensor { name, shape }, mut is_proved) = (self.tensor(0), true);
        let mut index = Vec::new();
        for extent in &shape {
            let fitting: Scope = scope.iter().filter(|b| b.1.as_ref() == Some(extent)).cloned().collect();
            let fits = !fitting.is_empty() && self.rng.u32(..4) > 0;
            is_proved &= fits;
            index.push(if fits { self.pick(&fitting).0 } else { self.subscript(scope) });
        }
        let mode = if is_proved { "" } else { self.pick(&[".zero", ".zero", ".clamp", ".mirror", ".wrap"]) };
        format!("{name}{mode}{}", bracketed(index))
    }

    fn reduction(&mut self, scope: &Scope, term: impl FnOnce(&mut Self, &Scope) -> String) -> String {
        let op = self.pick(&["sum", "sum", "sum", "max", "min", "prod"]);
        let (mut inner, mut binders) = (scope.clone(), Vec::new());
        for _ in 0..self.rng.usize(1..3) {
            let (name, extent) = (self.name("k"), self.extents[self.rng.usize(..3)].clone());
            let outer = if inner.is_empty() { "1".into() } else { self.pick(&inner).0 };
            let (range, within) = match self.rng.u32(..8) {
                0 | 1 => ("in -1..=1".into(), None),
                2 => (format!("in {outer} - 1..{outer} + 2"), None),
                3 => (format!("< clamp({outer}, 0, 4) + 1"), None),
                4 => (format!("in -1..clamp(ids.wrap[{outer}], 0, 3)"), None),
                _ => (format!("< {extent}"), Some(extent)),
            };
            binders.push(format!("{name} {range}"));
            inner.push((name, within));
        }
        let term = term(self, &inner);
        match op {
            // A subscript that falls outside makes a factor of zero.
            "prod" if self.rng.bool() => format!("prod{}(sin({term}))", bracketed(binders)),
            "prod" => format!("prod{}(1 + sin({term}) / 8)", bracketed(binders)),
            "sum" => format!("(sum{}({term}) / 4)", bracketed(binders)),
            _ => format!("{op}{}({term})", bracketed(binders)),
        }
    }

    fn expr(&mut self, scope: &Scope, depth: u32) -> String {
        if depth == 0 {
            return self.load(scope);
        } else if scope.len() < 4 && self.rng.u32(..4) == 0 {
            return self.reduction(scope, |this, inner| this.expr(inner, depth - 1));
        }
        let form = self.pick(&[
            "(A + B)",
            "(A - B)",
            "(A * B)",
            "(A * B)",
            "(A / (1.5 + sin(B)))",
            "max(A, B)",
            "min(A, 0.1)",
            "clamp(A, -0.3, 0.4)",
            "fma(A, B, 0.5)",
            "(if A > 0.2 { B } else { -A })",
            "abs(A - 0.05)",
            "(if A > 0.3 { log(A) * sqrt(A) } else { B })",
            "tanh(A)",
            "cos(A)",
            "erf(A)",
            "exp(sin(A))",
            "expm1(sin(A))",
            "log1p(A * A)",
            "log2(2 + sin(A))",
            "rsqrt(1 + A * A)",
            "tan(sin(A))",
            "pow(1.5 + sin(A), cos(B))",
            "pow(sin(A), 3)",
            "atan2(A, 2 + sin(B))",
            "((A + 0.1) % (2 + sin(B)))",
            "(A * floor(B + 0.37))",
            "T(f64(A) * 0.5)",
        ]);
        let (a, b) = (self.expr(scope, depth - 1), self.rng.u32(..depth));
        form.replace('A', &a).replace('B', &self.expr(scope, b))
    }

    fn define(
        &mut self,
        keyword: &str,
        shape: Shape,
        element: impl FnOnce(&mut Self, &Scope) -> String,
    ) -> Tensor {
        let (scope, binders) = self.bind(&shape);
        let (element, tensor) = (element(self, &scope), self.declare(shape));
        self.lines.push(format!("{keyword} {}{binders} = {element};", tensor.name));
        tensor
    }

    fn alias(&mut self, shape: Shape, value: String) {
        let name = self.declare(shape).name;
        self.lines.push(format!("let {name} = {value};"));
    }

    fn statement(&mut self) {
        let shape = self.shape(1..3);
        match self.rng.u32(..16) {
            0..3 => _ = self.define("let", shape, |this, scope| this.expr(scope, 2)),
            3..6 => {
                let product =
                    |this: &mut Self, scope: &Scope| format!("{} * {}", this.load(scope), this.load(scope));
                self.define("let", shape, |this, scope| this.reduction(scope, product));
            }
            6 | 7 => self.scan(shape),
            8..11 => {
                let target = self.define("var", shape, |this, scope| this.expr(scope, 1));
                (0..self.rng.u32(1..3)).for_each(|_| self.update(&target, 0));
            }
            11 | 12 => self.view(),
            13 => {
                let ((scope, _), name) = (self.bind(&shape), self.name("u"));
                let free: Scope = scope.iter().map(|binder| (binder.0.clone(), None)).collect();
                let element = self.expr(&free, 1);
                self.lines.push(format!("let {name}{} = {element};", names(&free)));
                self.define("let", shape, |this, scope| {
                    // The ends of a range around a subscript must not wrap.
                    let form = if element.contains(" - 1..") { "clamp(#, -99, 99)" } else { "#" };
                    let mut read = || {
                        format!(
                            "{name}{}",
                            bracketed(scope.iter().map(|_| form.replace('#', &this.subscript(scope))))
                        )
                    };
                    format!("{} * {}", read(), read())
                });
            }
            14 => {
                let (x, task) = (self.tensor(1), self.pick(&["centre", "slope"]));
                self.alias(x.shape, format!("{task}({})", x.name));
            }
            _ => {
                let (x, loss) = (self.tensor(0), self.loss());
                self.alias(x.shape, format!("tanh(grad({loss}, {}))", x.name));
            }
        }
    }

    fn scan(&mut self, shape: Shape) {
        let ((scope, binders), axis) = (self.bind(&shape), self.rng.usize(..shape.len()));
        let mut others = scope.clone();
        let along = format!("{}{}", self.pick(&["", "rev "]), others.remove(axis).0);
        let (start, x, y) = (self.expr(&others, 0), self.expr(&scope, 1), self.expr(&scope, 0));
        let first = self.declare(shape.clone()).name;
        let line = match self.rng.u32(..4) {
            0 => format!("let {first}{binders} = scan[{along}](a = {start}; 0.8 * a + {x});"),
            1 => format!("let {first}{binders} = scan[{along}](a = {start}; max(sin(a * {y}), {x}));"),
            2 => format!("let {first}{binders} = scan[{along}](a = 0.5; tanh(a * {y} + {x}));"),
            _ => format!(
                "let ({first}, {}){binders} = scan[{along}](a = 0.0, b = {start}; (sin(b + {x}), a * cos({y}) - b / 2));",
                self.declare(shape).name
            ),
        };
        self.lines.push(line);
    }

    fn update(&mut self, target: &Tensor, nesting: u32) {
        let (Tensor { name, shape }, op) =
            (target, self.pick(&["=", "=", "+=", "+=", "-=", "*=", "max=", "min="]));
        match self.rng.u32(..6) {
            0 if nesting < 2 => {
                let condition = self.load(&Scope::new());
                self.lines.push(format!("when {condition} > 0.01 {{"));
                for end in ["} else {", "}"] {
                    let visible = self.tensors.len();
                    (0..self.rng.u32(..2)).for_each(|_| self.statement());
                    (0..self.rng.u32(..3)).for_each(|_| self.update(target, nesting + 1));
                    self.tensors.truncate(visible);
                    self.lines.push(end.into());
                }
            }
            1 if shape[0] != "N" => {
                let ((scope, binders), row) =
                    (self.bind(&shape[1..]), self.rng.usize(..shape[0].parse::<usize>().unwrap()));
                let index = bracketed([row.to_string()].into_iter().chain(scope.iter().map(|b| b.0.clone())));
                let (value, each) = (self.expr(&scope, 1), if scope.is_empty() { "" } else { " for " });
                self.lines.push(format!("{name}{index} {op} {value}{each}{binders};"));
            }
            2 => {
                let (scope, binders) = self.bind(shape);
                let value = self.expr(&scope, 1);
                self.lines.push(format!("{name}{} {op} {value} for {binders};", names(&scope)));
            }
            _ => {
                let extents = self.shape(1..3);
                let (scope, binders) = self.bind(&extents);
                let index = bracketed(shape.iter().map(|_| format!("ids.wrap[{}]", self.subscript(&scope))));
                let value = self.expr(&scope, 1);
                self.lines.push(format!("{name}{index} {op} sin({value}) for {binders};"));
            }
        }
    }

    fn view(&mut self) {
        let Tensor { name, mut shape } = self.tensor(1);
        match self.rng.u32(..3) {
            0 if shape[0] != "N" => {
                let row = self.rng.usize(..shape.remove(0).parse::<usize>().unwrap());
                self.alias(shape, format!("{name}[{row}]"));
            }
            1 if shape.len() < 3 => {
                self.alias([&["2".to_owned()], &shape[..]].concat(), format!("[{name}, sin({name})]"));
            }
            _ => {
                shape.reverse();
                self.alias(shape.clone(), format!("reshape({name}, {})", bracketed(shape)));
            }
        }
    }

    /// Depends on each element of the last tensor, and of one more, in a way of its own.
    fn loss(&mut self) -> String {
        let terms =
            [self.tensors[self.tensors.len() - 1].clone(), self.tensor(0)].map(|Tensor { name, shape }| {
                let (scope, binders) = self.bind(&shape);
                let phase: String =
                    scope.iter().zip(1..).map(|(binder, k)| format!(" + T({k} * {})", binder.0)).collect();
                let term = format!("(sin({name}{}{phase}))", names(&scope));
                if shape.is_empty() { term } else { format!("sum{binders}{term}") }
            });
        terms.join(" + ")
    }
}
