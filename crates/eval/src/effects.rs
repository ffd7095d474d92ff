//! Checks, callbacks and entropy.

use std::hash::{BuildHasher, RandomState};

use anyhow::Result;

use super::build;
use tenzr_ir::error::Error;
use tenzr_ir::{BufferFunction, DETAIL, Handle, HostFunction, Loc, Tensor, Type};

/// The error that a failed check raises.
pub fn failure(error: &Error, detail: i64, loc: Loc) -> anyhow::Error {
    let mut message = error.message.replace(DETAIL, &detail.to_string());
    if loc != Loc::UNKNOWN {
        message += &format!(" (at {loc})");
    }
    Error { kind: error.kind, message }.into()
}

pub fn check(error: &Error, failed: &Tensor, detail: &Tensor, loc: Loc) -> Result<()> {
    let failed = failed.dense()?;
    // `contains` scans whole words, where `position` would go byte by byte.
    if !failed.bytes().contains(&1) {
        return Ok(());
    }
    let lane = failed.bytes().iter().take_while(|&&lane| lane == 0).count();
    let tenzr_ir::Scalar::Int(detail) = detail.get(lane) else { unreachable!("a detail is an int64") };
    Err(failure(error, detail as i64, loc))
}

/// Calls a callback's function, and holds what it returns to the declared types.
pub fn call_host(function: &Handle, arguments: &[Tensor], results: &[Type]) -> Result<Vec<Tensor>> {
    if let Some(function) = function.0.downcast_ref::<BufferFunction>() {
        let dense = arguments.iter().map(Tensor::dense).collect::<Result<Vec<_>>>()?;
        let inputs: Vec<&[u8]> = dense.iter().map(Tensor::bytes).collect();
        return Ok(build(results, |outputs| function(&inputs, outputs))?.into_vec());
    }
    let Some(function) = function.0.downcast_ref::<HostFunction>() else {
        fail!(Type, "a callback holds something that cannot be called")
    };
    let returned = function(arguments)?;
    let (count, declared) = (returned.len(), results.len());
    require!(
        count == declared,
        Type,
        "a callback returned {count} arrays, but was declared to return {declared}"
    );
    for (tensor, ty) in returned.iter().zip(results) {
        require!(
            tensor.ty().matches(ty),
            Type,
            "a callback returned {}, but was declared to return {ty}",
            tensor.ty()
        );
    }
    Ok(returned)
}

/// Fills the bytes with ones that differ at every call, in every thread and process.
pub fn draw_entropy(out: &mut [u8]) {
    // Each state has keys of its own, which come from the system. A forked child repeats its parent's.
    let (state, process) = (RandomState::new(), std::process::id());
    for (i, word) in out.chunks_mut(8).enumerate() {
        word.copy_from_slice(&state.hash_one((process, i)).to_le_bytes()[..word.len()]);
    }
}
