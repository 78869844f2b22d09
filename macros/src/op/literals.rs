//! Gives a type to each literal that stands to the left of an expression in a formula.
//!
//! Both `f32` and `f64` can stand there, so the compiler knows the type of `1.0 - x` only once it has chosen one, which
//! it does last. `(1.0 - x).ln()` would not compile. A macro cannot see types, so every operator with a literal on its
//! left is rewritten, in a way that changes nothing unless its right operand is an expression.

use proc_macro2::{Group, Span};
use quote::{ToTokens, quote_spanned};
use syn::spanned::Spanned;
use syn::visit_mut::{self, VisitMut};
use syn::{BinOp, Block, Expr, ExprBinary, Ident, Lit, UnOp};

/// The body, rewritten. One that does not parse is left for the compiler to judge.
pub(super) fn typed(body: Group) -> Group {
    let Ok(mut block) = syn::parse2::<Block>(body.to_token_stream()) else { return body };
    let mut rewriter = Rewriter { has_changed: false };
    rewriter.visit_block_mut(&mut block);
    if !rewriter.has_changed {
        return body;
    }
    let statements = block.stmts.iter().map(ToTokens::to_token_stream);
    let mut rewritten = Group::new(body.delimiter(), statements.collect());
    rewritten.set_span(body.span());
    rewritten
}

struct Rewriter {
    has_changed: bool,
}

impl VisitMut for Rewriter {
    fn visit_expr_mut(&mut self, expression: &mut Expr) {
        visit_mut::visit_expr_mut(self, expression);
        if let Expr::Binary(binary) = expression
            && is_arithmetic(binary.op)
            && let Some(method) = kind_of_literal(&binary.left)
            && kind_of_literal(&binary.right).is_none()
        {
            *expression = rewritten(binary, method);
            self.has_changed = true;
        }
    }

    // The rest are constant contexts, which cannot call a trait's method, and hold no expressions.

    fn visit_expr_repeat_mut(&mut self, repeat: &mut syn::ExprRepeat) {
        self.visit_expr_mut(&mut repeat.expr);
    }

    fn visit_expr_const_mut(&mut self, _: &mut syn::ExprConst) {}

    fn visit_item_mut(&mut self, _: &mut syn::Item) {}

    fn visit_type_mut(&mut self, _: &mut syn::Type) {}

    fn visit_generic_argument_mut(&mut self, _: &mut syn::GenericArgument) {}
}

fn is_arithmetic(operator: BinOp) -> bool {
    matches!(operator, BinOp::Add(_) | BinOp::Sub(_) | BinOp::Mul(_) | BinOp::Div(_) | BinOp::Rem(_))
}

/// `float` or `integer`, if the expression is arithmetic on literals without a suffix.
fn kind_of_literal(expression: &Expr) -> Option<&'static str> {
    match expression {
        Expr::Lit(literal) => match &literal.lit {
            Lit::Float(number) if number.suffix().is_empty() => Some("float"),
            Lit::Int(number) if number.suffix().is_empty() => Some("integer"),
            _ => None,
        },
        Expr::Paren(inner) => kind_of_literal(&inner.expr),
        Expr::Group(inner) => kind_of_literal(&inner.expr),
        Expr::Unary(unary) if matches!(unary.op, UnOp::Neg(_)) => kind_of_literal(&unary.expr),
        Expr::Binary(binary) if is_arithmetic(binary.op) => {
            kind_of_literal(&binary.right).and(kind_of_literal(&binary.left))
        }
        _ => None,
    }
}

fn rewritten(binary: &ExprBinary, method: &str) -> Expr {
    let ExprBinary { left, op, right, .. } = binary;
    let method = Ident::new(method, Span::mixed_site());
    // These have the operator's place, so that its errors, at compile time and later, name the author's line.
    let left_name = Ident::new("__left", op.span());
    let right_name = Ident::new("__right", op.span());
    let (left, right) = (without_parentheses(left), without_parentheses(right));
    Expr::Verbatim(quote_spanned! {Span::mixed_site()=>
        (match (#right,) {
            (#right_name,) => {
                #[allow(unused_imports)]
                use ::opweave::__private::{BesideExpression as _, BesideOther as _};
                let #left_name = (&::opweave::__private::Beside(&#right_name)).#method(#left);
                #left_name #op #right_name
            }
        })
    })
}

/// The compiler would call them needless in their new place.
fn without_parentheses(expression: &Expr) -> &Expr {
    match expression {
        Expr::Paren(inner) => &inner.expr,
        other => other,
    }
}
