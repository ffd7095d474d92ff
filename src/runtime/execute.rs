//! Passing arrays to `PJRT_LoadedExecutable_Execute`, and taking its results.
//!
//! Our own plugin works on host tensors where they lie. Any other gets buffers of its own, which arrays keep.

use std::ptr::null_mut;
use std::sync::{Arc, Mutex};

use anyhow::{Context, Result};
use smallvec::{SmallVec, smallvec};
use tenzr_plugin::Buffer as HostBuffer;

use super::compiled::Compiled;
use super::effects::Effects;
use super::host::{blocking, interruptible, lock};
use super::resident::{self, Held};
use super::{Placement, to_host};
use crate::expr::Data;
use crate::ir::Type;
use crate::ir::cost::SHORT_WORK;
use crate::lower;
use crate::pjrt::sys::Handle;
use crate::pjrt::{self, Buffer};

/// Below this much work, letting other threads of the host language run costs more than it gives them.
const TINY_WORK: f64 = 2e4;

/// From this many bytes on, a donated host array moves to the device before the run.
const COPIED_DONATION: usize = 1 << 16;

impl Compiled {
    /// Runs it on arguments that lie as it was compiled for. Donated data is consumed if nothing else holds it.
    pub fn run(self: &Arc<Self>, arguments: Vec<Data>, effects: &Effects) -> Result<Vec<Data>> {
        if !self.backend.is_own {
            return self.run_elsewhere(arguments, effects);
        }
        let mut donated = vec![false; arguments.len()];
        self.target.donated.iter().for_each(|&index| donated[index] = true);
        let buffer = |((data, ty), donated): ((Data, &Type), bool)| {
            let tensor = to_host(&data, ty)?;
            Ok(if donated { HostBuffer::new(tensor, 0) } else { HostBuffer::lent(tensor) })
        };
        let buffers = arguments.into_iter().zip(&self.inputs).zip(donated).map(buffer);
        let mut results = self.run_on_host(&buffers.collect::<Result<Vec<_>>>()?, effects)?;
        for (data, placement) in results.iter_mut().zip(&self.output_placements) {
            data.device = placement.clone().map(|placement| Held::on_host(self.backend, placement));
        }
        Ok(results)
    }

    /// Runs an executable of our own plugin.
    #[inline]
    pub fn run_on_host(&self, arguments: &[HostBuffer], effects: &Effects) -> Result<Vec<Data>> {
        let run = || {
            let mut handles = SmallVec::<[Handle; 14]>::from_elem(null_mut(), arguments.len());
            handles.iter_mut().zip(arguments).for_each(|(handle, buffer)| *handle = buffer.handle());
            let mut outputs: SmallVec<[Handle; 8]> = smallvec![null_mut(); self.outputs.len()];
            let context = tenzr_plugin::Context { callbacks: &|site| effects.callback(site), unwraps: true };
            // SAFETY: the buffers and the context are the plugin's own kinds, and outlive the call. It writes one
            // new buffer for each of the program's results.
            unsafe {
                self.executable.execute_raw(
                    &handles,
                    (&raw const context).cast_mut().cast(),
                    &mut outputs,
                )?;
                let mut results = Vec::with_capacity(outputs.len());
                for output in outputs {
                    results.push(HostBuffer::into_tensor(output)?.into());
                }
                Ok(results)
            }
        };
        if self.work < TINY_WORK { run() } else { blocking(run) }
    }

    /// Whether a foreign module holds this type in another form than our arrays do, so that it needs a copy.
    fn is_packed(&self, ty: &Type) -> bool {
        self.is_foreign && lower::storage(ty.dtype) != ty.dtype
    }

    /// Brings an argument to where the program expects it.
    fn stage(&self, index: usize, data: Data) -> Result<Arc<Held>> {
        let (ty, wanted) = (&self.inputs[index], self.site.input(index));
        // XLA would copy all shared donations at once. Here each original is freed before the next is copied.
        let donated = || ty.bytes() >= COPIED_DONATION && self.target.donated.contains(&index);
        let usable = |held: &Held| {
            held.fits(self.backend, wanted.as_ref()) && !(held.buffers[0].is_shared() && donated())
        };
        if Held::of(&data).is_some_and(usable) && !self.is_packed(ty) {
            // The host's view goes now, since it would stand in the way of donation.
            return data.device.and_then(Held::from_resident).context("the array holds no data");
        }
        let tensor = to_host(&data, ty)?;
        require!(tensor.ty().matches(ty), Type, "argument {index} must be {ty}, but is {}", tensor.ty());
        let dtype = if self.is_packed(ty) { ty.dtype } else { lower::storage(ty.dtype) };
        Ok(Arc::new(Held::send(self.backend, &tensor, dtype, wanted, !donated())?))
    }

    fn run_elsewhere(self: &Arc<Self>, arguments: Vec<Data>, effects: &Effects) -> Result<Vec<Data>> {
        let (backend, devices) = (self.backend, self.target.devices.len());
        let staged = arguments.into_iter().enumerate().map(|(index, data)| self.stage(index, data));
        let held = staged.collect::<Result<SmallVec<[_; 8]>>>()?;
        let kept: Vec<i64> = if self.is_foreign {
            // A foreign module may ask for any of its arguments.
            (0..held.len() as i64).collect()
        } else {
            let shared = |&&index: &&usize| held[index].borrowed || Arc::strong_count(&held[index]) > 1;
            self.target.donated.iter().filter(shared).map(|&index| index as i64).collect()
        };
        if backend.is_cpu {
            let pjrt::Memory { outputs, aliased, temporaries, .. } = self.memory;
            let fresh = outputs.saturating_sub(if kept.is_empty() { aliased } else { 0 });
            tenzr_plugin::allocator::ensure_room(fresh.saturating_add(temporaries).saturating_mul(devices))?;
        }
        let shared = self.clone();
        let job = move || {
            // Two programs whose collectives interleave could each hold threads that the other waits for.
            static COLLECTIVES: Mutex<()> = Mutex::new(());
            let _turn = (devices > 1).then(|| lock(&COLLECTIVES));
            let buffers = (0..devices).flat_map(|device| held.iter().map(move |held| &held.buffers[device]));
            shared.executable.execute(buffers, &kept, backend.is_cpu)
        };
        let buffers =
            if backend.is_cpu && self.work >= SHORT_WORK { interruptible(job) } else { blocking(job) };
        self.collect(buffers?, effects)
    }

    /// Wraps each device's outputs as arrays, and raises a failed check.
    fn collect(&self, buffers: SmallVec<[Buffer; 2]>, effects: &Effects) -> Result<Vec<Data>> {
        let (backend, count) = (self.backend, self.executable.num_outputs());
        if count > self.outputs.len() {
            effects.verdict(resident::read_status(backend, &buffers[count - 1])?)?;
        }
        let mut buffers = buffers.into_iter();
        let mut first = buffers.by_ref().take(count);
        let wrap = |(placement, buffer): (&Option<Placement>, Buffer)| Held {
            backend,
            buffers: smallvec![buffer],
            placement: placement.clone(),
            borrowed: false,
        };
        let mut outputs: SmallVec<[Held; 2]> =
            self.output_placements.iter().zip(first.by_ref()).map(wrap).collect();
        first.for_each(drop);
        for (position, buffer) in buffers.enumerate() {
            if let Some(output) = outputs.get_mut(position % count) {
                output.buffers.push(buffer);
            }
        }
        let finish = |(held, ty): (Held, &Type)| match self.is_packed(ty) {
            true => resident::download(&held.buffers[0], ty.dtype, &ty.shape).map(Data::from),
            false => Ok(held.into()),
        };
        outputs.into_iter().zip(&self.outputs).map(finish).collect()
    }
}
