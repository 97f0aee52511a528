//! What can be found without expanding anything: unused `let`s, and unknown names in code that no
//! pipeline reaches.

use crate::elaborate::{self, builtin};
use crate::program::{Namespace, Program};
use crate::slots::Slots;
use crate::syntax::ast::*;
use crate::{Diagnostic, limits};

/// The findings in the main file.
pub fn run(program: &Program) -> Vec<Diagnostic> {
    let mut lint = Lint {
        program,
        ast: &program.ast,
        unused: Slots::new(&program.ast),
        in_branch: false,
        errors: Vec::new(),
        warnings: Vec::new(),
    };
    for item in &program.modules[0].items {
        lint.scoped(|lint| lint.item(item));
    }
    let mut found = [lint.errors, lint.warnings].concat();
    found.sort_by_key(|found| found.span.map(|span| span.start));
    found
}

struct Lint<'a> {
    program: &'a Program,
    ast: &'a Ast,
    /// The names in scope. That of a `let` is kept beside it until it is used.
    unused: Slots<Option<Name>>,
    /// Under a `when`, whose branch may be "parsed and no more".
    in_branch: bool,
    errors: Vec<Diagnostic>,
    warnings: Vec<Diagnostic>,
}

impl Lint<'_> {
    fn is_full(&self) -> bool {
        self.errors.len() >= limits::ERRORS
    }

    fn scoped(&mut self, visit: impl FnOnce(&mut Self)) {
        let len = self.unused.len();
        limits::recurse(|| visit(self));
        while let Some(binding) = self.unused.pop_above(len) {
            if let Some(name) = binding.filter(|&name| !self.ast[name].starts_with('_'))
                && self.warnings.len() < limits::ERRORS
            {
                let text = &self.ast[name];
                let warning = Diagnostic::warning(name.span, format!("`{text}` is unused"));
                self.warnings.push(warning.hint(format!("remove it, or name it `_{text}`")));
            }
        }
    }

    fn bind(&mut self, names: impl IntoIterator<Item = Name>) {
        names.into_iter().for_each(|name| self.unused.push(name, None));
    }

    fn mark_used(&mut self, symbol: Symbol) -> bool {
        self.unused.find(symbol, 0).map(|at| self.unused[at] = None).is_some()
    }

    fn name(&mut self, space: Namespace, name: Name) {
        let text = &self.ast[name];
        let is_known = match space {
            Namespace::Values => self.mark_used(name.symbol) || builtin::literal(text).is_some(),
            _ => self.unused.find(name.symbol, 0).is_some() || builtin::names().any(|known| known == text),
        };
        if is_known || self.in_branch || self.is_full() {
            return;
        }
        match self.program.resolve(space, name) {
            Ok(Some(_)) => {}
            Ok(None) => {
                let locals = self.unused.symbols(0).map(|symbol| &**self.ast.text(symbol));
                self.errors.push(self.program.unknown(space, name, locals));
            }
            Err(ambiguous) => self.errors.push(*ambiguous),
        }
    }

    fn item(&mut self, item: &Item) {
        match item {
            Item::Dim(dim) => self.exprs(&dim.value),
            Item::Const(constant) => self.typed(constant.ty.as_ref(), constant.value),
            Item::Fn(function) => {
                self.signature(&function.generics, &function.params);
                self.expr(function.body);
            }
            Item::Task(task) | Item::Pipeline(task) => {
                self.signature(&task.generics, &task.params);
                self.attrs(&task.attrs);
                task.results.iter().for_each(|result| self.exprs(&result.ty.axes));
                task.body.iter().flatten().for_each(|&stmt| self.stmt(stmt));
                task.results.iter().for_each(|result| _ = self.mark_used(result.name.symbol));
            }
            Item::ImportFile(_) | Item::ImportStd(_) | Item::Weights(_) => {}
        }
    }

    fn signature(&mut self, generics: &[Name], params: &[Param]) {
        self.bind(generics.iter().copied().chain(params.iter().map(|param| param.name)));
        params.iter().for_each(|param| self.exprs(&param.ty.axes));
    }

    fn attrs(&mut self, attrs: &[Attr]) {
        for attr in attrs {
            if !self.in_branch && !self.is_full() {
                self.errors.extend(elaborate::unknown_attribute(self.ast, attr));
            }
            // An argument may be a word such as `gpu`, so none is reported as unknown.
            let outer = std::mem::replace(&mut self.in_branch, true);
            for arg in &attr.args {
                if let AttrValue::Expr(e) = arg.value {
                    self.expr(e);
                }
            }
            self.in_branch = outer;
        }
    }

    fn typed(&mut self, ty: Option<&Type>, value: ExprId) {
        self.exprs(ty.into_iter().flat_map(|ty| &ty.axes));
        self.expr(value);
    }

    fn binders<'b>(&mut self, binders: impl IntoIterator<Item = &'b Binder>) {
        for binder in binders {
            if let Some(range) = &binder.range {
                self.exprs(range.start.iter().chain([&range.end]));
            }
            self.bind([binder.name]);
        }
    }

    fn body(&mut self, stmts: &[StmtId]) {
        self.scoped(|lint| stmts.iter().for_each(|&stmt| lint.stmt(stmt)));
    }

    fn stmt(&mut self, id: StmtId) {
        let ast = self.ast;
        self.attrs(&ast[id].attrs);
        match &ast[id].kind {
            StmtKind::Let(definition) => {
                self.exprs(definition.ty.iter().flat_map(|ty| &ty.axes));
                self.scoped(|lint| {
                    lint.binders(definition.binders.iter().flatten());
                    lint.expr(definition.value);
                });
                for &name in &definition.names {
                    self.unused.push(name, (!definition.mutable).then_some(name));
                }
            }
            StmtKind::Assign(assign) => self.scoped(|lint| {
                lint.name(Namespace::Values, assign.target);
                lint.binders(assign.binders.iter().flatten());
                lint.exprs(assign.subscripts.iter().chain([&assign.value]));
            }),
            StmtKind::Call(e) | StmtKind::Assert { condition: e, .. } => self.expr(*e),
            StmtKind::When { condition, then, otherwise } => {
                self.expr(*condition);
                let outer = std::mem::replace(&mut self.in_branch, true);
                self.body(then);
                self.body(otherwise);
                self.in_branch = outer;
            }
            StmtKind::For { counter, body } => self.scoped(|lint| {
                lint.binders([counter]);
                lint.body(body);
            }),
            StmtKind::Repeat { counter, condition, body } => self.scoped(|lint| {
                lint.binders([counter]);
                lint.exprs(condition);
                lint.body(body);
            }),
            StmtKind::State { name, ty, value } => {
                self.typed(Some(ty), *value);
                self.bind([*name]);
            }
            StmtKind::Weight { name, ty, key } => {
                self.exprs(&ty.axes);
                key.text
                    .split(['{', '}'])
                    .filter_map(|part| ast.find(part))
                    .for_each(|part| _ = self.mark_used(part));
                self.bind([*name]);
            }
            StmtKind::Error => {}
        }
    }

    fn exprs<'b>(&mut self, exprs: impl IntoIterator<Item = &'b ExprId>) {
        exprs.into_iter().for_each(|&e| self.expr(e));
    }

    fn expr(&mut self, e: ExprId) {
        let Expr { kind, span, .. } = &self.ast[e];
        self.scoped(|lint| match kind {
            ExprKind::Int(_) | ExprKind::Float(_) | ExprKind::Bool(_) | ExprKind::Error => {}
            &ExprKind::Name(symbol) => lint.name(Namespace::Values, Name { symbol, span: *span }),
            ExprKind::List(items) | ExprKind::Tuple(items) | ExprKind::Convert(_, items) => lint.exprs(items),
            ExprKind::Paren(a) | ExprKind::Neg(a) | ExprKind::Not(a) => lint.expr(*a),
            ExprKind::Binary(_, a, b) => lint.exprs([a, b]),
            ExprKind::If(a, b, c) => lint.exprs([a, b, c]),
            ExprKind::Block(stmts, value) => {
                stmts.iter().for_each(|&stmt| lint.stmt(stmt));
                lint.expr(*value);
            }
            ExprKind::Index { name, subscripts, .. } => {
                lint.name(Namespace::Values, *name);
                lint.exprs(subscripts);
            }
            ExprKind::Call(name, args) => {
                lint.name(Namespace::Callables, *name);
                lint.exprs(args);
            }
            ExprKind::Reduce(_, binders, term) => {
                lint.binders(binders);
                lint.expr(*term);
            }
            ExprKind::Scan(scan) => {
                lint.exprs(scan.starts.iter().map(|start| &start.1));
                lint.bind(scan.starts.iter().map(|start| start.0));
                lint.expr(scan.step);
            }
        });
    }
}
