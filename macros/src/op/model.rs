//! An op as it was written. It keeps the author's tokens, so that errors can point at them.

use proc_macro2::TokenStream;
use syn::{Attribute, Expr, Ident, LitInt, LitStr, Path, Signature, Type, Visibility};

use super::types::{Bound, Scalar};
use crate::syntax::plain_name;

pub(super) struct Op {
    pub header: Header,
    pub function: Function,
    pub type_params: Vec<TypeParam>,
    pub params: Vec<Param>,
    /// The outputs that the return type declares, in every form but a kernel or an intrinsic.
    pub returned: Vec<Port>,
    /// Whether the function returns a `Result`.
    pub fallible: bool,
}

/// The annotated function. Its body is left unparsed, for the compiler to judge.
#[derive(Clone)]
pub(super) struct Function {
    pub attributes: Vec<Attribute>,
    pub visibility: Visibility,
    pub signature: Signature,
    pub body: Option<proc_macro2::Group>,
}

#[derive(Default)]
pub(super) struct Header {
    /// Every key that was given, for pointing at.
    pub keys: Vec<Ident>,
    pub form: Form,
    pub domain: Option<Expr>,
    pub name: Option<LitStr>,
    pub since: Vec<(u32, LitInt)>,
    pub until: Option<(u32, LitInt)>,
    pub tables: Vec<Table>,
    pub infer: Option<Path>,
    pub split: Option<Path>,
    pub collectives: Option<Path>,
    pub opsets: Option<Path>,
    pub convert: Option<Path>,
    pub samples: Option<Path>,
    pub same_as: Option<Path>,
    pub grad: Option<Grad>,
    pub flops: Option<Expr>,
    pub independent: Vec<Ident>,
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub(super) enum Form {
    #[default]
    Kernel,
    Elementwise,
    View,
    Composite,
    Intrinsic,
}

pub(super) enum Grad {
    Auto(Ident),
    None,
    Custom(Path),
}

/// One entry of `types(..)`.
pub(super) struct Table {
    pub param: Ident,
    pub types: Vec<(Scalar, Type)>,
}

pub(super) struct TypeParam {
    pub name: Ident,
    /// The runtime's bounds among those written.
    pub bounds: Vec<(Bound, Ident)>,
    /// The other traits among them.
    pub other_bounds: Vec<Path>,
}

pub(super) struct Param {
    pub ident: Ident,
    pub ty: Type,
    pub docs: String,
    pub role: Role,
}

pub(super) enum Role {
    Port(Port),
    Attr(Box<Attr>),
    Dim,
    OutputCount,
    Prepared { with: Path, from: Ident, restore: Option<Path> },
    Derived(Path),
    Remote { writes: bool, buffer: Buffer },
    Epilogue,
    Rng,
    Replica,
    Pool,
    Simd,
    Graph,
}

/// `#[buffer(id = …, row = …, like = …)]`.
#[derive(Default)]
pub(super) struct Buffer {
    pub id: Option<Ident>,
    pub row: Option<Ident>,
    pub like: Option<Ident>,
}

/// A tensor that the op reads, writes or works in.
pub(super) struct Port {
    pub kind: Kind,
    pub elem: Elem,
    pub arity: Arity,
    pub contract: Option<Contract>,
    pub priority: Option<Box<Expr>>,
    pub per_thread: bool,
    /// Whether it is an output for the gradient hook alone.
    pub saved: bool,
    /// The `#[sharded]` mark, and the name of its set.
    pub sharded: Option<Box<(Path, String)>>,
    /// The type as written, if it is an `Expr`.
    pub expression: Option<Box<Type>>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum Kind {
    In,
    Strided,
    Known,
    Meta,
    Host,
    InOut,
    Overwrite,
    Out,
    DynOut,
    HostOut,
    Scratch,
    /// An input of an elementwise op.
    Scalar,
    /// The first input of a view.
    Layout,
    /// An input of a composite.
    Value,
    /// An input of a composite that is marked `#[known]`.
    KnownValue,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum Arity {
    Required,
    Optional,
    Variadic,
}

/// What a port holds.
#[derive(Clone, Debug, PartialEq, Eq)]
pub(super) enum Elem {
    /// The type parameter at this position.
    Param(usize),
    /// `T::Acc`, of the type parameter at this position.
    Accumulator(usize),
    Fixed(Scalar),
    Any,
    /// The `V` of `Host<V>`.
    Host(Ident),
}

pub(super) struct Attr {
    /// The outside spelling, if it is not the parameter's name.
    pub rename: Option<LitStr>,
    pub default: Option<Expr>,
    pub optional: bool,
    pub passing: Passing,
}

/// How an attribute gets from the struct's field to the parameter, inside any `Option`.
pub(super) enum Passing {
    Value(Type),
    Reference(Type),
    Slice(Type),
    Str,
    /// `TypeOf` the type parameter at this position.
    TypeOf(usize),
}

/// `#[shape(..)]`.
pub(super) struct Contract {
    pub terms: Vec<Term>,
    pub tokens: TokenStream,
}

pub(super) enum Term {
    /// `_`.
    Any(syn::Token![_]),
    /// `..name`.
    Rest(Ident),
    Size(Size),
}

pub(super) enum Size {
    Literal(i64),
    /// An axis, an attribute or a constant; [`Op::is_constant`] tells the last from the others.
    Name(Ident),
    /// A constant, by a path of several names.
    Path(syn::ExprPath),
    /// One of `+ - * / %`, and its operands.
    Binary(char, Box<[Size; 2]>),
    Min(Box<[Size; 2]>),
    Max(Box<[Size; 2]>),
}

impl Op {
    /// The parameters that are ports.
    pub fn ports(&self) -> impl Iterator<Item = (&Param, &Port)> {
        self.params.iter().filter_map(|param| match &param.role {
            Role::Port(port) => Some((param, port)),
            _ => None,
        })
    }

    pub fn inputs(&self) -> impl Iterator<Item = (&Param, &Port)> {
        self.ports().filter(|(_, port)| port.kind.is_input())
    }

    /// Every output, with its parameter if it has one.
    pub fn outputs(&self) -> impl Iterator<Item = (Option<&Param>, &Port)> {
        let written = self.ports().filter(|(_, port)| port.kind.is_output());
        written.map(|(param, port)| (Some(param), port)).chain(self.returned.iter().map(|port| (None, port)))
    }

    /// The outputs that a caller gets: all but the saved ones, which come last.
    pub fn shown_outputs(&self) -> impl Iterator<Item = (Option<&Param>, &Port)> {
        self.outputs().filter(|(_, port)| !port.saved)
    }

    pub fn attrs(&self) -> impl Iterator<Item = (&Param, &Attr)> {
        self.params.iter().filter_map(|param| match &param.role {
            Role::Attr(attr) => Some((param, &**attr)),
            _ => None,
        })
    }

    /// Whether it is a composite that is written in expressions.
    pub fn is_formula(&self) -> bool {
        self.returned.iter().any(|port| port.expression.is_some())
    }

    pub fn takes_pool(&self) -> bool {
        self.params.iter().any(|param| matches!(param.role, Role::Pool))
    }

    /// Whether it is a kernel that is compiled for each instruction set.
    pub fn is_vectorized(&self) -> bool {
        self.header.key("vectorize").is_some()
            || self.params.iter().any(|param| matches!(param.role, Role::Simd))
    }

    /// The number of the input with this name.
    pub fn input_named(&self, name: &Ident) -> Option<usize> {
        self.inputs().position(|(param, _)| param.is(name))
    }

    pub fn attr_named(&self, name: &Ident) -> Option<(&Param, &Attr)> {
        self.attrs().find(|(param, _)| param.is(name))
    }

    /// The `TypeOf` attribute that binds the type parameter at this position.
    pub fn type_attr(&self, position: usize) -> Option<(&Param, &Attr)> {
        self.attrs().find(|(_, attr)| matches!(attr.passing, Passing::TypeOf(of) if of == position))
    }

    /// The names that the inputs' contracts bind, each with its term and the arity of its input.
    pub fn bindings(&self) -> impl Iterator<Item = (&Ident, &Term, Arity)> {
        let terms = self.inputs().flat_map(|(_, port)| port.terms().iter().map(|term| (term, port.arity)));
        terms.filter_map(|(term, arity)| match term {
            Term::Rest(name) | Term::Size(Size::Name(name))
                if self.attr_named(name).is_none() && !self.is_constant(name) =>
            {
                Some((name, term, arity))
            }
            _ => None,
        })
    }

    /// Whether a name in a contract stands for a Rust constant. A macro cannot look names up, so this goes by the
    /// spelling: two or more capitals and no small letter. One capital is an axis, as in `[M, K]` or `[N, C1]`.
    pub fn is_constant(&self, name: &Ident) -> bool {
        let text = plain_name(name);
        let capitals = text.chars().filter(|letter| letter.is_uppercase()).count();
        if capitals < 2 || text.chars().any(char::is_lowercase) {
            return false;
        }
        let is_parameter = |param: &Param| param.is(name) && matches!(param.role, Role::Attr(_) | Role::Dim);
        let is_run = |term: &Term| matches!(term, Term::Rest(run) if plain_name(run) == text);
        !self.params.iter().any(is_parameter)
            && !self.ports().any(|(_, port)| port.terms().iter().any(is_run))
    }

    /// Each input that can become an output: its number, the output's, and the priority if one is stated.
    pub fn inplace_pairs(&self) -> Vec<(usize, usize, Option<&Expr>)> {
        let pairs = self.inputs().enumerate().filter_map(|(input, (param, port))| {
            let output = match self.header.form {
                Form::View => (input == 0).then_some(0),
                Form::Elementwise => {
                    let fits = port.arity == Arity::Required
                        && self.returned.iter().all(|out| out.elem == port.elem);
                    (input == 0 && fits).then_some(0)
                }
                _ => self
                    .outputs()
                    .position(|(output, _)| output.is_some_and(|output| output.ident == param.ident)),
            };
            Some((input, output?, port.priority.as_deref()))
        });
        pairs.collect()
    }

    /// The types that the function is compiled for, for each type parameter.
    pub fn compiled_types(&self) -> Vec<Vec<Scalar>> {
        let compiled = |param| {
            let mut types = Vec::new();
            for scalar in self.table(param).into_iter().map(|scalar| scalar.compiled_as(self.header.form)) {
                if !types.contains(&scalar) {
                    types.push(scalar);
                }
            }
            types
        };
        self.type_params.iter().map(compiled).collect()
    }

    /// The types that a parameter takes: those listed, or all that its bounds admit.
    pub fn table(&self, param: &TypeParam) -> Vec<Scalar> {
        match self.header.table(&param.name) {
            Some(table) => table.types.iter().map(|&(scalar, _)| scalar).collect(),
            None => {
                let admitted = |&scalar: &Scalar| param.bounds.iter().all(|(bound, _)| bound.admits(scalar));
                Bound::Element.types().filter(admitted).collect()
            }
        }
    }
}

impl Header {
    /// The key, if it was given.
    pub fn key(&self, name: &str) -> Option<&Ident> {
        self.keys.iter().find(|key| *key == name)
    }

    pub fn table(&self, param: &Ident) -> Option<&Table> {
        self.tables.iter().find(|table| table.param == *param)
    }
}

impl Form {
    /// For messages: "a kernel", "an elementwise op".
    pub fn noun(self) -> &'static str {
        match self {
            Self::Kernel => "a kernel",
            Self::Elementwise => "an elementwise op",
            Self::View => "a view",
            Self::Composite => "a composite",
            Self::Intrinsic => "an intrinsic",
        }
    }

    /// Whether its outputs are parameters, not what it returns.
    pub fn is_kernel_like(self) -> bool {
        matches!(self, Self::Kernel | Self::Intrinsic)
    }
}

impl Param {
    pub fn name(&self) -> String {
        plain_name(&self.ident)
    }

    pub fn is(&self, name: &Ident) -> bool {
        self.name() == plain_name(name)
    }
}

impl Port {
    pub fn new(kind: Kind, elem: Elem, arity: Arity) -> Self {
        Self {
            kind,
            elem,
            arity,
            contract: None,
            priority: None,
            per_thread: false,
            saved: false,
            sharded: None,
            expression: None,
        }
    }

    pub fn terms(&self) -> &[Term] {
        self.contract.as_ref().map_or(&[], |contract| &contract.terms)
    }
}

impl Kind {
    pub fn is_input(self) -> bool {
        !matches!(self, Self::Out | Self::DynOut | Self::HostOut | Self::Scratch)
    }

    pub fn is_output(self) -> bool {
        self.is_inplace() || matches!(self, Self::Out | Self::DynOut | Self::HostOut)
    }

    pub fn is_inplace(self) -> bool {
        matches!(self, Self::InOut | Self::Overwrite)
    }
}

impl Attr {
    pub fn outside_name(&self, param: &Param) -> String {
        self.rename.as_ref().map_or_else(|| param.name(), LitStr::value)
    }

    /// Whether it is one integer that is always there, and so can be a size.
    pub fn is_integer(&self) -> bool {
        !self.optional && matches!(&self.passing, Passing::Value(ty) if is_integer_type(ty))
    }
}

fn is_integer_type(ty: &Type) -> bool {
    let names = Bound::Int.types().map(Scalar::name);
    names.chain(["usize", "isize"]).any(|name| crate::syntax::is_named(ty, name))
}

impl Size {
    /// The literals, names and paths that it is made of.
    pub fn leaves(&self) -> Vec<&Self> {
        match self {
            Self::Literal(_) | Self::Name(_) | Self::Path(_) => vec![self],
            Self::Binary(_, operands) | Self::Min(operands) | Self::Max(operands) => {
                operands.iter().flat_map(Self::leaves).collect()
            }
        }
    }
}
