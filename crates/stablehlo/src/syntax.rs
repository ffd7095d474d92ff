//! The tree of operations that both parsers fill. It has one spelling for each thing, whatever the source's form.
//!
//! Ops have their StableHLO names (`stablehlo.add`, `chlo.erf`, `func.func`, `func.call`, `builtin.module`), and
//! every terminator is `stablehlo.return`. Attributes are flat and named as in the newest version of each VHLO op,
//! so `#stablehlo.gather<offset_dims = ..>` is the op's own attribute `offset_dims`. One that has its default value
//! may be missing.

use std::sync::Arc;

use smallvec::SmallVec;
use tenzr_ir::{DType, Loc, Tensor};

/// A value's number, which no other value of its function has. They count from zero in each function.
pub type ValueId = u32;

pub type Name = Arc<str>;

#[derive(Clone, Debug, PartialEq)]
pub enum Type {
    /// A dynamic dimension is none. `index` and `tf32` are int64 and float32; `si1` and `ui1` are the one-bit
    /// integers. A bare element type, as in an attribute, has no dimensions.
    Tensor(DType, SmallVec<[Option<usize>; 4]>),
    Token,
    /// Also a future, which is ready at once.
    Tuple(Arc<[Type]>),
    Function(Arc<[Type]>, Arc<[Type]>),
    /// One that no graph can hold, such as a quantised type, with words for an error.
    Other(Name),
}

#[derive(Clone, Debug, PartialEq)]
pub enum Attribute {
    Unit,
    Bool(bool),
    Int(i128),
    Float(f64),
    /// A string, a symbol without its `@`, or a case of an enum as the text spells it, such as `LT`.
    Text(Arc<[u8]>),
    Type(Type),
    Array(Arc<[Attribute]>),
    Dictionary(Arc<Attributes>),
    /// `dense<..>` or `array<..>`. A splat is a broadcast view.
    Dense(Tensor),
    /// One of another dialect, which nothing reads.
    Other,
}

#[derive(Clone, Debug, Default, PartialEq)]
pub struct Attributes(pub Vec<(Name, Attribute)>);

#[derive(Clone, Debug)]
pub struct Operation {
    pub name: Name,
    pub operands: SmallVec<[ValueId; 3]>,
    pub results: SmallVec<[(ValueId, Type); 1]>,
    pub attributes: Attributes,
    pub regions: Vec<Region>,
    /// Where it stands in the text. Bytecode has no lines.
    pub position: Option<Position>,
    /// The innermost file and line of its `loc(..)`.
    pub loc: Loc,
}

/// A region's one block, terminator included. It may use the values around it, unless it is a function's.
#[derive(Clone, Debug, Default)]
pub struct Region {
    pub parameters: Vec<(ValueId, Type)>,
    pub operations: Vec<Operation>,
}

/// Both count from one.
#[derive(Clone, Copy, Debug, PartialEq)]
pub struct Position {
    pub line: u32,
    pub column: u32,
}

impl Attributes {
    pub fn get(&self, name: &str) -> Option<&Attribute> {
        self.0.iter().find(|(own, _)| **own == *name).map(|(_, value)| value)
    }
}
