//! Reads StableHLO into a graph.
//!
//! [`text`] and [`bytecode`] fill one [`syntax`] tree, and [`import`] builds the graph from that.

#[macro_use]
extern crate tenzr_ir;

mod bytecode;
pub mod composite;
mod import;
mod parse;
pub mod syntax;
mod text;

use anyhow::Result;
pub use bytecode::{MINIMUM_VERSION, VERSION};
pub use import::{Program, Transfer};
use tenzr_ir::Type;

/// A parsed module.
pub struct Module(pub syntax::Operation);

impl Module {
    /// Reads text in either syntax, or bytecode.
    pub fn parse(bytes: &[u8]) -> Result<Module> {
        match bytes.starts_with(b"ML\xefR") {
            true => bytecode::parse(bytes).map(Module),
            false => text::parse(bytes).map(Module),
        }
    }

    /// The types of `main`'s arguments, which may have dynamic dimensions.
    pub fn parameters(&self) -> Result<Vec<syntax::Type>> {
        import::parameters(&self.0)
    }

    /// The graph of `main`. A module with dynamic dimensions needs the types of its `arguments`.
    pub fn import(&self, arguments: Option<&[Type]>) -> Result<Program> {
        import::program(&self.0, arguments)
    }
}
