//! A kernel that is compiled for each instruction set.

use proc_macro2::{Group, TokenStream};
use quote::ToTokens;
use syn::visit_mut::{self, VisitMut};
use syn::{Block, Expr, ExprMethodCall, FnArg, Ident, Pat, Signature, parse_quote};

use crate::op::model::{Op, Role};

/// The signature and the body of the function that stands for the author's, and calls the right copy of it. It has
/// no `impl Simd` parameter, since it chooses that.
pub(super) fn function(op: &Op, own: &Signature, body: Option<&Group>) -> TokenStream {
    let mut outer = own.clone();
    outer.inputs.clear();
    let mut arguments = Vec::new();
    for (input, param) in own.inputs.iter().zip(&op.params) {
        if matches!(param.role, Role::Simd) {
            arguments.push(code!(simd));
            continue;
        }
        let mut input = input.clone();
        if let FnArg::Typed(input) = &mut input
            && let Pat::Ident(pattern) = &mut *input.pat
        {
            pattern.mutability = None;
        }
        outer.inputs.push(input);
        let name = &param.ident;
        arguments.push(code!(#name));
    }
    let body = with_inlined_closures(op, body);
    let Signature { generics, inputs, output, .. } = own;
    let (types, where_clause) = (op.type_params.iter().map(|param| &param.name), &generics.where_clause);
    code! {
        #outer {
            ::opweave::__vectorized!(
                [#generics (#inputs) #output #where_clause] #body,
                |simd| <#(#types),*> (#(#arguments),*)
            )
        }
    }
}

/// The body, with `#[inline(always)]` on each closure that is given to a method of the `Simd`. A row's loop calls one
/// from two places, and the compiler would leave a long one as a call for each vector.
fn with_inlined_closures(op: &Op, body: Option<&Group>) -> TokenStream {
    let simd = op.params.iter().find(|param| matches!(param.role, Role::Simd));
    match (simd, syn::parse2::<Block>(body.to_token_stream())) {
        (Some(simd), Ok(mut block)) => {
            Inliner { simd: &simd.ident }.visit_block_mut(&mut block);
            block.into_token_stream()
        }
        // The compiler says what is wrong with a body that does not parse.
        _ => body.to_token_stream(),
    }
}

struct Inliner<'a> {
    simd: &'a Ident,
}

impl VisitMut for Inliner<'_> {
    fn visit_expr_method_call_mut(&mut self, call: &mut ExprMethodCall) {
        if matches!(&*call.receiver, Expr::Path(receiver) if receiver.path.is_ident(self.simd)) {
            for argument in &mut call.args {
                if let Expr::Closure(closure) = argument
                    && closure.attrs.is_empty()
                {
                    closure.attrs.push(parse_quote!(#[inline(always)]));
                }
            }
        }
        visit_mut::visit_expr_method_call_mut(self, call);
    }
}
