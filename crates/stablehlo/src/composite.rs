//! Our primitives that StableHLO lacks. Each travels under a name that starts with `tenzr.`: as a composite, or
//! as a custom call if it has no decomposition.
//!
//! Operands and results are those of the [`Op`], so indices are int64. Attributes stand in a dictionary: a
//! composite's `composite_attributes`, or a custom call's `backend_config` or `mhlo.backend_config`. They are named
//! in the table below, and each is a boolean, an integer, a list of integers or a string:
//!
//! - `monoid` is `"sum"`, `"prod"`, `"max"` or `"min"`.
//! - A check's error is two strings: `kind`, a case of [`ErrorKind`] such as `"Index"`, and `message`, in which
//!   U+FDD0 stands for the failing lane's detail.
//! - A callback's `index` says which of the client's functions to call. Its results are those of the call.

use std::sync::Arc;

use anyhow::Result;
use serde::Deserialize;
use serde::de::value::{Error as NameError, StrDeserializer};
use tenzr_ir::error::{Error, ErrorKind};
use tenzr_ir::{Axes, Handle, Indexing, Linalg, Monoid, Op, Scalar, Type};

use crate::syntax::{Attribute, Attributes};

/// The StableHLO op that carries a primitive.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Carrier {
    Composite,
    CustomCall,
}

/// A primitive as a module holds it.
#[derive(Clone, Debug)]
pub struct Encoded {
    pub carrier: Carrier,
    pub name: &'static str,
    pub attributes: Attributes,
}

/// Each row's op is both a pattern and an expression, over the fields that the row names.
macro_rules! table {
    ($($carrier:ident $name:literal ($($field:ident),*) => [$($op:tt)+],)+) => {
        /// The form of a primitive that StableHLO lacks. A callback's handle must hold its index, as a `u64`.
        pub fn encode(op: &Op) -> Option<Encoded> {
            match op {
                $($($op)+ => {
                    let fields: &[(&str, &dyn Field)] = &[$((stringify!($field), $field)),*];
                    let mut attributes = Attributes::default();
                    fields.iter().for_each(|(name, field)| field.write(name, &mut attributes));
                    Some(Encoded { carrier: Carrier::$carrier, name: $name, attributes })
                })+
                _ => None,
            }
        }

        fn read(source: &Source<'_>) -> Result<Option<Op>> {
            match source.name {
                $($name => {
                    $(let $field = Field::read(stringify!($field), source)?;)*
                    Ok(Some($($op)+))
                })+
                _ => Ok(None),
            }
        }
    };
}

table! {
    Composite "tenzr.check" (error) => [Op::Check(error)],
    Composite "tenzr.threefry" () => [Op::Threefry],
    Composite "tenzr.entropy" (shape) => [Op::Entropy(shape)],
    Composite "tenzr.cumulative" (monoid, axis, reverse) => [Op::Cumulative { monoid, axis, reverse }],
    Composite "tenzr.arg_reduce" (max, axis) => [Op::ArgReduce { max, axis }],
    Composite "tenzr.sort" (axis, keys) => [Op::Sort { axis, keys }],
    Composite "tenzr.top_k" (k) => [Op::TopK(k)],
    Composite "tenzr.searchsorted" (right) => [Op::SearchSorted { right }],
    Composite "tenzr.scatter" (axes, at) => [Op::Scatter { indexing: Indexing { axes, at }, combine: None }],
    Composite "tenzr.cholesky" () => [Op::Linalg(Linalg::Cholesky)],
    Composite "tenzr.lu" () => [Op::Linalg(Linalg::Lu)],
    CustomCall "tenzr.qr" (full) => [Op::Linalg(Linalg::Qr { full })],
    CustomCall "tenzr.eigh" () => [Op::Linalg(Linalg::Eigh)],
    CustomCall "tenzr.svd" (full) => [Op::Linalg(Linalg::Svd { full })],
    CustomCall "tenzr.singular_values" () => [Op::Linalg(Linalg::SingularValues)],
    CustomCall "tenzr.householder" (pivoting) => [Op::Linalg(Linalg::Householder { pivoting })],
    CustomCall "tenzr.hessenberg" () => [Op::Linalg(Linalg::Hessenberg)],
    CustomCall "tenzr.eig" () => [Op::Linalg(Linalg::Eig)],
    CustomCall "tenzr.schur" () => [Op::Linalg(Linalg::Schur)],
    CustomCall "tenzr.callback" (index, results) => [Op::Callback { function: index, results }],
}

/// The primitive that a composite or a custom call stands for, if it is ours. It takes the op's operands.
///
/// `attributes` are the op's own, or the dictionary among them.
pub fn decode(name: &str, attributes: &Attributes, results: &[Type]) -> Result<Option<Op>> {
    let dictionary = |key| match attributes.get(key)? {
        Attribute::Dictionary(inner) if !inner.0.is_empty() => Some(&**inner),
        _ => None,
    };
    let inner =
        ["composite_attributes", "mhlo.backend_config", "backend_config"].into_iter().find_map(dictionary);
    read(&Source { name, attributes: inner.unwrap_or(attributes), results })
}

/// A composite or a custom call that is being read.
struct Source<'a> {
    name: &'a str,
    attributes: &'a Attributes,
    results: &'a [Type],
}

impl Source<'_> {
    fn get<T>(&self, key: &str, wanted: &str, convert: impl FnOnce(&Attribute) -> Option<T>) -> Result<T> {
        let value = self.attributes.get(key).and_then(convert);
        value.ok_or_else(|| error!(Value, "{} needs the attribute `{key}`, as {wanted}", self.name))
    }
}

/// A part of an op that attributes can hold.
trait Field {
    fn write(&self, key: &str, attributes: &mut Attributes);

    fn read(key: &str, source: &Source<'_>) -> Result<Self>
    where
        Self: Sized;
}

fn natural(attribute: &Attribute) -> Option<usize> {
    match attribute {
        Attribute::Int(value) => usize::try_from(*value).ok(),
        _ => None,
    }
}

fn text(attribute: &Attribute) -> Option<&str> {
    match attribute {
        Attribute::Text(bytes) => std::str::from_utf8(bytes).ok(),
        _ => None,
    }
}

fn write_text(key: &str, value: &str, attributes: &mut Attributes) {
    attributes.0.push((key.into(), Attribute::Text(value.as_bytes().into())));
}

impl Field for bool {
    fn write(&self, key: &str, attributes: &mut Attributes) {
        attributes.0.push((key.into(), Attribute::Bool(*self)));
    }

    fn read(key: &str, source: &Source<'_>) -> Result<bool> {
        source.get(key, "true or false", |attribute| match attribute {
            Attribute::Bool(value) => Some(*value),
            Attribute::Int(value @ (0 | 1)) => Some(*value == 1),
            _ => None,
        })
    }
}

impl Field for usize {
    fn write(&self, key: &str, attributes: &mut Attributes) {
        attributes.0.push((key.into(), Attribute::Int(*self as i128)));
    }

    fn read(key: &str, source: &Source<'_>) -> Result<usize> {
        source.get(key, "an integer that is not negative", natural)
    }
}

impl Field for Axes {
    fn write(&self, key: &str, attributes: &mut Attributes) {
        let axes = self.iter().map(|&axis| Attribute::Int(axis as i128));
        attributes.0.push((key.into(), Attribute::Array(axes.collect())));
    }

    fn read(key: &str, source: &Source<'_>) -> Result<Axes> {
        source.get(key, "a list of axes", |attribute| match attribute {
            Attribute::Array(axes) => axes.iter().map(natural).collect(),
            Attribute::Dense(axes) if axes.size() <= tenzr_ir::MAX_RANK => (0..axes.size())
                .map(|i| match axes.get(i) {
                    Scalar::Int(axis) => usize::try_from(axis).ok(),
                    _ => None,
                })
                .collect(),
            _ => None,
        })
    }
}

impl Field for Monoid {
    fn write(&self, key: &str, attributes: &mut Attributes) {
        write_text(key, self.name(), attributes);
    }

    fn read(key: &str, source: &Source<'_>) -> Result<Monoid> {
        source.get(key, r#""sum", "prod", "max" or "min""#, |attribute| {
            let all = [Monoid::Sum, Monoid::Prod, Monoid::Max, Monoid::Min];
            all.into_iter().find(|monoid| Some(monoid.name()) == text(attribute))
        })
    }
}

impl Field for Arc<Error> {
    fn write(&self, _: &str, attributes: &mut Attributes) {
        write_text("kind", &format!("{:?}", self.kind), attributes);
        write_text("message", &self.message, attributes);
    }

    fn read(_: &str, source: &Source<'_>) -> Result<Arc<Error>> {
        let kind = source.get("kind", r#"a kind of error, such as "Index" or "Value""#, |attribute| {
            ErrorKind::deserialize(StrDeserializer::<NameError>::new(text(attribute)?)).ok()
        })?;
        let message = source.get("message", "UTF-8 text", |attribute| text(attribute).map(String::from))?;
        Ok(Arc::new(Error { kind, message }))
    }
}

impl Field for Handle {
    fn write(&self, key: &str, attributes: &mut Attributes) {
        let index = self.0.downcast_ref::<u64>().map(|&index| Attribute::Int(index.into()));
        attributes.0.extend(index.map(|index| (key.into(), index)));
    }

    fn read(key: &str, source: &Source<'_>) -> Result<Handle> {
        Ok(Handle(Arc::new(usize::read(key, source)? as u64)))
    }
}

/// The types of the results, which the op's signature already holds.
impl Field for Vec<Type> {
    fn write(&self, _: &str, _: &mut Attributes) {}

    fn read(_: &str, source: &Source<'_>) -> Result<Vec<Type>> {
        Ok(source.results.to_vec())
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn decoding_undoes_encoding_in_each_dictionary() {
        let error = Arc::new(Error { kind: ErrorKind::FloatingPoint, message: "a \"b\" \u{fdd0}".into() });
        let ops = [
            Op::Check(error),
            Op::Threefry,
            Op::Cumulative { monoid: Monoid::Min, axis: 2, reverse: true },
            Op::Scatter { indexing: Indexing { axes: [0, 2].into_iter().collect(), at: 1 }, combine: None },
            Op::Linalg(Linalg::Svd { full: false }),
        ];
        for op in ops {
            let Encoded { name, attributes, .. } = encode(&op).unwrap();
            for key in ["composite_attributes", "backend_config", "mhlo.backend_config"] {
                let own = Attributes(vec![(key.into(), Attribute::Dictionary(attributes.clone().into()))]);
                assert_eq!(decode(name, &own, &[]).unwrap(), Some(op.clone()));
            }
        }
    }

    #[test]
    fn a_bad_attribute_is_named() {
        let attributes = Attributes(vec![("k".into(), Attribute::Int(-1))]);
        let error = decode("tenzr.top_k", &attributes, &[]).unwrap_err();
        assert!(error.to_string().starts_with("tenzr.top_k needs the attribute `k`"));
        assert_eq!(decode("other.top_k", &attributes, &[]).unwrap(), None);
    }
}
