//! A kernel that is compiled for each instruction set.

use proc_macro2::{Group, TokenStream};
use syn::{FnArg, Pat, Signature};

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
