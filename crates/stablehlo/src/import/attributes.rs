//! Reads an operation's operands, regions and attributes, with an error for each that is missing or misshapen.

use anyhow::Result;
use smallvec::{SmallVec, smallvec};
use tenzr_ir::{DType, MAX_RANK, Padding, Scalar, Shape, Tensor, Type};
use tenzr_trace::expr::Expr;
use tenzr_trace::transform::term::{Term, term};

use super::{Inst, array, concrete};
use crate::syntax::{Attribute, Attributes, Region};

pub type Integers = SmallVec<[i64; 4]>;

/// The longest list of integers that an op takes: two for each axis.
const MAX_LIST: usize = 2 * MAX_RANK;

fn integer(attribute: &Attribute) -> Option<i64> {
    match attribute {
        Attribute::Int(value) => i64::try_from(*value).ok(),
        Attribute::Bool(value) => Some((*value).into()),
        _ => None,
    }
}

/// The elements of a short array of integers or booleans.
pub fn elements(values: &Tensor) -> Option<Integers> {
    let element = |i| match values.get(i) {
        Scalar::Int(value) => i64::try_from(value).ok(),
        Scalar::Bool(value) => Some(value.into()),
        Scalar::Float(_) | Scalar::Complex(..) => None,
    };
    (values.size() <= MAX_LIST).then(|| (0..values.size()).map(element).collect())?
}

/// Sizes or axes, which `what` names for the error.
pub fn naturals(values: &[i64], what: &str) -> Result<Shape> {
    let naturals = values.iter().map(|&n| usize::try_from(n).ok()).collect::<Option<_>>();
    naturals.ok_or_else(|| error!(Value, "{what} must not be negative, but is {values:?}"))
}

/// The low and high padding of each of `rank` axes. An empty list means none.
pub fn pairs(edges: &[i64], rank: usize) -> Result<Padding> {
    if edges.is_empty() {
        return Ok(smallvec![(0, 0); rank]);
    }
    require!(edges.len() == 2 * rank, Value, "the padding needs two numbers for each of {rank} axes");
    Ok(edges.chunks(2).map(|pair| (pair[0], pair[1])).collect())
}

impl<'a> Inst<'a> {
    pub fn operands<const N: usize>(&self) -> Result<&[Expr; N]> {
        let count = self.inputs.len();
        self.inputs[..].try_into().map_err(|_| error!(Value, "it takes {N} operands, not {count}"))
    }

    pub fn terms<const N: usize>(&self) -> Result<[Term; N]> {
        Ok(self.operands()?.each_ref().map(term))
    }

    pub fn regions<const N: usize>(&self) -> Result<&'a [Region; N]> {
        let count = self.op.regions.len();
        self.op.regions[..].try_into().map_err(|_| error!(Value, "it takes {N} regions, not {count}"))
    }

    fn declared(&self, result: usize) -> Result<&'a crate::syntax::Type> {
        self.results.get(result).copied().ok_or_else(|| error!(Value, "it has too few results"))
    }

    /// The declared type of a result, which must be static.
    pub fn ty(&self, result: usize) -> Result<Type> {
        concrete(self.declared(result)?)
    }

    pub fn dtype(&self, result: usize) -> Result<DType> {
        Ok(array(self.declared(result)?)?.0)
    }

    pub fn rank(&self, result: usize) -> Result<usize> {
        Ok(array(self.declared(result)?)?.1.len())
    }

    /// An attribute of the op's own, or one in the dictionary of a composite or a custom call.
    pub fn get(&self, name: &str) -> Option<&'a Attribute> {
        let own: &'a Attributes = &self.op.attributes;
        let within = |key: &&str| match own.get(key)? {
            Attribute::Dictionary(inner) => inner.get(name),
            _ => None,
        };
        own.get(name).or_else(|| {
            ["composite_attributes", "mhlo.attributes", "mhlo.backend_config", "backend_config"]
                .iter()
                .find_map(within)
        })
    }

    pub fn int(&self, name: &str, default: Option<i64>) -> Result<i64> {
        let value = self.get(name).map_or(default, integer);
        value.ok_or_else(|| error!(Value, "it needs the attribute `{name}`, as an integer"))
    }

    pub fn size(&self, name: &str, default: Option<i64>) -> Result<usize> {
        Ok(naturals(&[self.int(name, default)?], name)?[0])
    }

    /// An axis of `x`.
    pub fn axis(&self, name: &str, x: &Expr) -> Result<usize> {
        let axis = self.size(name, None)?;
        require!(axis < x.rank(), Value, "`{name}` is {axis}, which is out of range for {}", x.ty());
        Ok(axis)
    }

    /// A missing one is false.
    pub fn flag(&self, name: &str) -> Result<bool> {
        Ok(self.int(name, Some(0))? != 0)
    }

    pub fn float(&self, name: &str) -> Result<f64> {
        let Some(Attribute::Float(value)) = self.get(name) else {
            fail!(Value, "it needs the attribute `{name}`, as a float")
        };
        Ok(*value)
    }

    /// A missing one is empty.
    pub fn ints(&self, name: &str) -> Result<Integers> {
        let values = match self.get(name) {
            None => Some(Integers::new()),
            Some(Attribute::Dense(values)) => elements(values),
            Some(Attribute::Array(values)) if values.len() <= MAX_LIST => {
                values.iter().map(integer).collect()
            }
            Some(_) => None,
        };
        values.ok_or_else(|| error!(Value, "the attribute `{name}` must be a short list of integers"))
    }

    pub fn sizes(&self, name: &str) -> Result<Shape> {
        naturals(&self.ints(name)?, name)
    }

    /// Strides or dilations for `rank` axes. Missing ones are 1.
    pub fn steps(&self, name: &str, rank: usize) -> Result<Shape> {
        self.sizes(name).map(|steps| if steps.is_empty() { smallvec![1; rank] } else { steps })
    }

    pub fn bytes(&self, name: &str) -> Result<&'a [u8]> {
        let Some(Attribute::Text(bytes)) = self.get(name) else {
            fail!(Value, "it needs the attribute `{name}`")
        };
        Ok(bytes)
    }

    /// A string or the case of an enum. A missing one is empty.
    pub fn text(&self, name: &str) -> &'a str {
        self.bytes(name).ok().and_then(|bytes| std::str::from_utf8(bytes).ok()).unwrap_or_default()
    }

    /// The error for an enum whose case is not known.
    pub fn unknown(&self, name: &str) -> anyhow::Error {
        error!(Value, "the attribute `{name}` cannot be {:?}", self.text(name))
    }
}
