//! Types, by the codes that each dialect gives them.

use std::sync::Arc;

use anyhow::Result;

use super::cursor::{Cursor, damaged, lookup};
use super::sections::Encoding::{self, Builtin, Stablehlo, Vhlo};
use super::{Reader, Table};
use crate::parse::{Dimensions, complex_type, element_type, scalar_type, tensor_type};
use crate::syntax::{Attribute, Type};

/// The name of each code, or `-` for a type with parts.
const VHLO: &str = "i1 - bf16 f16 f32 f64 f8E4M3FN f8E5M2 - index i4 i8 i16 i32 i64 ui4 ui8 ui16 ui32 ui64 - - - - \
    !quant.uniform tensor<*> !shape.witness f8E4M3FNUZ f8E5M2FNUZ f8E4M3B11FNUZ !quant.uniform i2 ui2 none tf32 \
    f8E4M3 f8E3M4 f4E2M1FN f6E2M3FN f6E3M2FN f8E8M0FNU memref";
const BUILTIN: &str = "- index - bf16 f16 f32 f64 f80 f128 - memref memref none - - - memref memref tensor<*> \
    vector vector tf32 f8E5M2 f8E4M3 f8E4M3FN f8E5M2FNUZ f8E4M3FNUZ f8E4M3B11FNUZ f8E3M4 f4E2M1FN f6E2M3FN \
    f6E3M2FN f8E8M0FNU";

fn named(name: Option<&str>) -> Type {
    let name = name.unwrap_or("an unknown type");
    element_type(name).map_or_else(|| Type::Other(name.into()), scalar_type)
}

impl Reader<'_> {
    /// The type whose index is next.
    pub fn ty(&mut self, input: &mut Cursor) -> Result<Type> {
        self.type_at(input.index()?)
    }

    pub fn type_at(&mut self, index: usize) -> Result<Type> {
        match self.entry(Table::Types, index)? {
            Attribute::Type(ty) => Ok(ty),
            _ => Ok(named(None)),
        }
    }

    fn type_list(&mut self, input: &mut Cursor) -> Result<Arc<[Type]>> {
        input.list(|input| self.ty(input))
    }

    pub fn decode_type(&mut self, encoding: Encoding, input: &mut Cursor) -> Result<Type> {
        Ok(match (encoding, input.index()?) {
            (Builtin, 0) => {
                let packed = input.index()?;
                named(Some(&format!(
                    "{}{}",
                    lookup(&["i", "si", "ui"], packed & 3, "signedness")?,
                    packed >> 2
                )))
            }
            (Builtin, 2) | (Vhlo, 8) => Type::Function(self.type_list(input)?, self.type_list(input)?),
            (Builtin, 9) | (Vhlo, 1) => complex_type(&self.ty(input)?),
            (Builtin, 13) | (Vhlo, 20) => self.tensor(input)?,
            (Builtin, 14) | (Vhlo, 21) => {
                // Bounds only limit dynamic dimensions. Any other encoding changes what the elements are.
                let (dialect, mut entry) = *lookup(&self.file.attributes, input.index()?, "attribute")?;
                match (dialect, entry.varint()?) {
                    (Vhlo, 18) | (Stablehlo, 13) => self.tensor(input)?,
                    _ => named(Some("a tensor with an encoding")),
                }
            }
            (Builtin, 15) | (Stablehlo, 1) | (Vhlo, 23 | 42) => Type::Tuple(self.type_list(input)?),
            (Stablehlo, 0) | (Vhlo, 22) => Type::Token,
            (Builtin, code) => named(BUILTIN.split(' ').nth(code)),
            (Vhlo, code) => named(VHLO.split(' ').nth(code)),
            _ => named(None),
        })
    }

    fn tensor(&mut self, input: &mut Cursor) -> Result<Type> {
        let dimensions: Dimensions = input.list(|input| match input.signed()? {
            i64::MIN => Ok(None),
            size => usize::try_from(size).map(Some).map_err(|_| damaged("a dimension is negative")),
        })?;
        // Each use copies the dimensions.
        self.charge(dimensions.len() / 8)?;
        tensor_type(self.ty(input)?, dimensions)
    }
}
