//! Types.

use anyhow::Result;

use super::Parser;
use super::cursor::excerpt;
use crate::parse::{Dimensions, complex_type, element_type, scalar_type, tensor_type};
use crate::syntax::{Attribute, Type};

impl Parser<'_> {
    pub fn ty(&mut self) -> Result<Type> {
        let start = self.at;
        self.nodes += 1;
        match self.peek() {
            b'(' => {
                let inputs = self.list("(", ")", Self::ty)?;
                self.expect("->")?;
                return Ok(Type::Function(inputs.into(), self.result_types()?.into()));
            }
            b'!' => match self.suffix(b'!')? {
                "stablehlo.token" => return Ok(Type::Token),
                "stablehlo.future" => return Ok(Type::Tuple(self.list("<", ">", Self::ty)?.into())),
                name if name.contains('.') || self.peek() == b'<' => {}
                name => match self.alias(start, name)? {
                    Attribute::Type(ty) => return Ok(ty),
                    _ => return Err(self.error_at(start, "the alias is not a type")),
                },
            },
            b'a'..=b'z' => match self.word()? {
                "tensor" => return self.tensor(start),
                "tuple" => return Ok(Type::Tuple(self.list("<", ">", Self::ty)?.into())),
                "complex" => {
                    self.open("<")?;
                    let part = self.ty()?;
                    self.close(">")?;
                    return Ok(complex_type(&part));
                }
                "none" | "memref" | "vector" => {}
                name => match element_type(name) {
                    Some(dtype) => return Ok(scalar_type(dtype)),
                    None if name.trim_start_matches(['s', 'u', 'i', 'f']).starts_with(char::is_numeric) => {}
                    None => {
                        return Err(self.error_at(start, format_args!("unknown type `{}`", excerpt(name))));
                    }
                },
            },
            _ => return Err(self.expected("a type")),
        }
        if self.peek() == b'<' {
            self.skip_brackets()?;
        }
        Ok(self.other_type(start))
    }

    fn other_type(&self, start: usize) -> Type {
        let words = excerpt(&self.text[start..self.at]);
        Type::Other(words.split(['\n', '/']).next().unwrap_or(words).trim_end().into())
    }

    fn tensor(&mut self, start: usize) -> Result<Type> {
        self.open("<")?;
        let mut supported = !self.eat("*x");
        let mut dimensions = Dimensions::new();
        loop {
            dimensions.push(match self.peek() {
                b'0'..=b'9' => {
                    let digits = self.span(|byte| byte.is_ascii_digit());
                    self.advance(digits.len());
                    Some(digits.parse().unwrap_or(usize::MAX))
                }
                _ if self.eat("?") => None,
                _ => break,
            });
            self.expect("x")?;
        }
        // Each use of an alias copies the dimensions.
        self.nodes += dimensions.len() / 8;
        let element = self.ty()?;
        if self.eat(",") {
            // Bounds only limit dynamic dimensions. Any other encoding changes what the elements are.
            supported &=
                ["#stablehlo.bounds", "#stablehlo.type_ext"].iter().any(|s| self.rest().starts_with(s));
            self.attribute()?;
        }
        self.close(">")?;
        match supported {
            true => tensor_type(element, dimensions).map_err(|why| self.error_at(start, why)),
            false => Ok(self.other_type(start)),
        }
    }

    /// What follows an arrow: one type, or a list in parentheses.
    pub fn result_types(&mut self) -> Result<Vec<Type>> {
        if self.peek() == b'(' { self.list("(", ")", Self::ty) } else { Ok(vec![self.ty()?]) }
    }

    /// One or more types between commas.
    pub fn bare_types(&mut self) -> Result<Vec<Type>> {
        let mut types = vec![self.ty()?];
        while self.eat(",") {
            types.push(self.ty()?);
        }
        Ok(types)
    }
}
