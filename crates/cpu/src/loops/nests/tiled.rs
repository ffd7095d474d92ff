//! Nests as calls of tile code.

use std::sync::Arc;

use cranelift_codegen::ir::types;
use tenzr_fused::{Buffer, FusedKernel, Home, Nest, Start, TileCall};

use super::accesses;
use crate::loops::memory::Array;
use crate::loops::{Emitter, Reg};

/// The kernel of some of a region's nests.
pub struct Tiles {
    kernel: Arc<FusedKernel>,
    /// The region's buffers that are its inputs and then its outputs.
    arguments: Vec<usize>,
    inputs: usize,
}

impl Tiles {
    /// The buffers that `is_private` stay the kernel's own.
    pub fn new(nests: &[Nest], buffers: &[Buffer], is_private: &dyn Fn(usize) -> bool) -> Tiles {
        let mut written = vec![None; buffers.len()];
        for (buffer, writes) in nests.iter().flat_map(accesses).filter(|used| !is_private(used.0)) {
            *written[buffer].get_or_insert(false) |= writes;
        }
        let [inputs, outputs] = [false, true]
            .map(|writes| (0..buffers.len()).filter(|&i| written[i] == Some(writes)).collect::<Vec<_>>());
        let mut own: Vec<Buffer> =
            buffers.iter().map(|&buffer| Buffer { home: Home::Temporary, ..buffer }).collect();
        inputs.iter().enumerate().for_each(|(index, &buffer)| own[buffer].home = Home::Input(index));
        outputs.iter().enumerate().for_each(|(index, &buffer)| own[buffer].home = Home::Output(index));
        let kernel = FusedKernel::new(inputs.len(), own, nests);
        crate::show_plan(&kernel);
        Tiles { kernel: Arc::new(kernel), inputs: inputs.len(), arguments: [inputs, outputs].concat() }
    }
}

impl Emitter<'_> {
    pub fn tiled(
        &mut self,
        Tiles { kernel, arguments, inputs }: &Tiles,
        buffers: &[Buffer],
        arrays: &[Array],
    ) {
        let arrays: Vec<Array> = arguments.iter().map(|&buffer| arrays[buffer].clone()).collect();
        // The nests may read an output, or write only part of it.
        arrays[*inputs..].iter().for_each(|array| self.spill(array));
        if let Some((calls, bytes)) = kernel.calls().zip(kernel.direct_scratch()) {
            arrays[..*inputs].iter().for_each(|array| self.spill(array));
            let scratch = self.reserve(bytes);
            calls.iter().for_each(|call| self.call_tile(call, &arrays, scratch));
            arrays[*inputs..].iter().for_each(|array| self.reload(array));
        } else {
            let sizes: Vec<usize> =
                arguments.iter().map(|&i| buffers[i].len * buffers[i].lane.size()).collect();
            self.call_kernel(kernel, &arrays, *inputs, &sizes);
        }
        self.kernels.push(kernel.clone());
    }

    fn call_tile(
        &mut self,
        TileCall { entry, operands, shape, frame }: &TileCall,
        arrays: &[Array],
        scratch: Reg,
    ) {
        const WORD: isize = size_of::<usize>() as isize;
        let place = |e: &mut Self, (start, offset): (Start, isize)| match start {
            Start::Argument(index) => e.offset(arrays[index].address, offset),
            Start::Scratch => e.offset(scratch, offset),
            Start::Zero => e.int(offset),
        };
        let slots = self.reserve(2 * WORD as usize * operands.len());
        for (slot, operand) in (0..).step_by(2 * WORD as usize).zip(operands) {
            let mut at = place(self, operand.at);
            for &(scalar, most, bytes) in &operand.shifts {
                let scalar = place(self, scalar);
                let count = self.read(types::I64, scalar, 0);
                let count = self.clamped(count, most);
                at = self.stepped(at, count, bytes);
            }
            self.write(at, slots, slot);
            if shape[0] > 1 {
                let step = self.int(operand.step);
                self.write(step, slots, slot + WORD);
            }
        }
        let ([rows, columns], frame) =
            (shape.map(|n| self.int(n as isize)), self.offset(scratch, *frame as isize));
        self.call(*entry, &[slots, rows, columns, frame]);
    }
}
