//! Small questions about Rust syntax, and conversions between naming styles.

use syn::ext::IdentExt;
use syn::{Attribute, Expr, GenericArgument, Ident, Lit, Meta, PathArguments, Type};

/// The type inside any parentheses, or the invisible ones that `macro_rules!` leaves.
pub(crate) fn peel(mut ty: &Type) -> &Type {
    loop {
        match ty {
            Type::Group(group) => ty = &group.elem,
            Type::Paren(paren) => ty = &paren.elem,
            _ => return ty,
        }
    }
}

/// The last name of a path type, and the types in its angle brackets.
pub(crate) fn path_type(ty: &Type) -> Option<(&Ident, Vec<&Type>)> {
    let Type::Path(path) = peel(ty) else { return None };
    let last = path.path.segments.last()?;
    let mut arguments = Vec::new();
    if let PathArguments::AngleBracketed(list) = &last.arguments {
        arguments.extend(list.args.iter().filter_map(|argument| match argument {
            GenericArgument::Type(ty) => Some(ty),
            _ => None,
        }));
    }
    Some((&last.ident, arguments))
}

/// Whether the last name of a path type is this one.
pub(crate) fn is_named(ty: &Type, name: &str) -> bool {
    path_type(ty).is_some_and(|(last, _)| last == name)
}

/// The `T` of `wrapper<T>`.
pub(crate) fn wrapped<'a>(ty: &'a Type, wrapper: &str) -> Option<&'a Type> {
    path_type(ty).filter(|(name, _)| *name == wrapper)?.1.first().copied()
}

/// The `T` of `&T` or `&mut T`, and whether it is the second.
pub(crate) fn referent(ty: &Type) -> Option<(&Type, bool)> {
    let Type::Reference(reference) = peel(ty) else { return None };
    Some((peel(&reference.elem), reference.mutability.is_some()))
}

/// The `T` of `&[T]` or `&mut [T]`, and whether it is the second.
pub(crate) fn slice_item(ty: &Type) -> Option<(&Type, bool)> {
    let (Type::Slice(slice), mutable) = referent(ty)? else { return None };
    Some((peel(&slice.elem), mutable))
}

/// The text of the doc comments among these attributes.
pub(crate) fn doc_text(attributes: &[Attribute]) -> String {
    let mut lines = Vec::new();
    for attribute in attributes {
        if let Meta::NameValue(pair) = &attribute.meta
            && pair.path.is_ident("doc")
            && let Expr::Lit(literal) = &pair.value
            && let Lit::Str(text) = &literal.lit
        {
            let text = text.value();
            lines.push(text.strip_prefix(' ').unwrap_or(&text).to_owned());
        }
    }
    lines.join("\n")
}

/// Tokens as a person would write them, near enough for messages and documentation.
pub(crate) fn pretty(tokens: impl quote::ToTokens) -> String {
    let tight = [
        (" <", "<"),
        ("< ", "<"),
        (" >", ">"),
        (" ::", "::"),
        (":: ", "::"),
        ("& ", "&"),
        (" ,", ","),
        (".. ", ".."),
    ];
    let text = tokens.to_token_stream().to_string().replace('\n', " ");
    if text.contains('"') {
        return text;
    }
    let text = tight.iter().fold(text, |text, (loose, tight)| text.replace(loose, tight));
    text.strip_prefix("- ").map_or_else(|| text.clone(), |rest| format!("-{rest}"))
}

/// The name without `r#` or the leading underscores that mark it unused.
pub(crate) fn plain_name(name: &Ident) -> String {
    name.unraw().to_string().trim_start_matches('_').to_owned()
}

pub(crate) fn upper_camel_case(name: &Ident) -> String {
    let name = name.unraw().to_string();
    let words = name.split('_').map(str::chars);
    words.flat_map(|mut word| word.next().into_iter().flat_map(char::to_uppercase).chain(word)).collect()
}

pub(crate) fn snake_case(name: &Ident) -> String {
    let letters: Vec<char> = name.unraw().to_string().chars().collect();
    let mut text = String::new();
    for (i, letter) in letters.iter().enumerate() {
        let follows_word = i > 0 && letters[i - 1] != '_' && !letters[i - 1].is_uppercase();
        let ends_acronym =
            i > 0 && letters[i - 1] != '_' && letters.get(i + 1).is_some_and(|c| c.is_lowercase());
        if letter.is_uppercase() && (follows_word || ends_acronym) {
            text.push('_');
        }
        text.extend(letter.to_lowercase());
    }
    text
}

#[cfg(test)]
mod tests {
    use syn::parse_quote;

    use super::*;

    #[test]
    fn names_change_style() {
        for (snake, camel) in
            [("rms_norm", "RmsNorm"), ("r#where", "Where"), ("if_", "If"), ("pad_v2", "PadV2")]
        {
            assert_eq!(upper_camel_case(&syn::parse_str(snake).unwrap()), camel);
        }
        for (camel, snake) in
            [("HalfPixel", "half_pixel"), ("DCR", "dcr"), ("TFCrop", "tf_crop"), ("L2", "l2")]
        {
            assert_eq!(snake_case(&syn::parse_str(camel).unwrap()), snake);
        }
    }

    #[test]
    fn types_print_as_written() {
        let ty: Type = parse_quote!(Option<&[a::In<T>]>);
        assert_eq!(pretty(ty), "Option<&[a::In<T>]>");
    }
}
