//! The C API's view of compiled programs.

use std::sync::atomic::{AtomicBool, Ordering};
use std::sync::{Arc, OnceLock};

use anyhow::Result;
use prost::Message;
use tenzr_cpu::Callbacks;
use tenzr_ir::{Type, cost};
use tenzr_pjrt::Element;
use tenzr_pjrt::proto::CompileOptions;
use tenzr_pjrt::sys::{self, Handle};

use crate::buffer::Buffer;
use crate::client::{Client, Device, MEMORY_KIND};
use crate::host;
use crate::program::Program;
use crate::table::{READY, Table, answer, give, object, release, span};

/// The compile option that runs a program op by op on the evaluator.
pub const UNFUSED: &str = "tenzr_unfused";

/// A `PJRT_ExecuteContext`.
pub struct Context<'a> {
    /// Where one run finds its callbacks.
    pub callbacks: Callbacks<'a>,
    /// Whether the client only unwraps the results with [`Buffer::into_tensor`], so that they can be bare.
    pub unwraps: bool,
}

/// A `PJRT_Executable`, and with it a `PJRT_LoadedExecutable`.
struct Executable {
    program: Arc<Program>,
    deleted: AtomicBool,
    facts: OnceLock<Facts>,
}

/// The lists that answer a client's questions, which must live as long as the executable.
struct Facts {
    elements: Vec<i32>,
    dims: Vec<i64>,
    ranks: Vec<usize>,
    memory_kinds: Vec<*const u8>,
    memory_kind_sizes: Vec<usize>,
    costs: [sys::NamedValue; 1],
    fingerprint: String,
}

// SAFETY: its pointers are to constants.
unsafe impl Send for Facts {}
// SAFETY: as above.
unsafe impl Sync for Facts {}

impl Executable {
    fn give(program: Arc<Program>) -> Handle {
        give(Executable { program, deleted: AtomicBool::new(false), facts: OnceLock::new() })
    }

    fn facts(&self) -> &Facts {
        const FLOAT: i32 = 3;
        self.facts.get_or_init(|| {
            let (graph, (name, name_size)) = (self.program.graph(), span(b"flops"));
            let (outputs, int64_value) =
                (graph.output_types(), bytemuck::cast([cost::flops(graph) as f32, 0.0]));
            Facts {
                elements: outputs.iter().map(|ty| Element::exact(ty.dtype).0).collect(),
                dims: outputs.iter().flat_map(|ty| &ty.shape).map(|&n| n as i64).collect(),
                ranks: outputs.iter().map(Type::rank).collect(),
                memory_kinds: vec![MEMORY_KIND.as_ptr(); outputs.len()],
                memory_kind_sizes: vec![MEMORY_KIND.len(); outputs.len()],
                costs: [sys::NamedValue {
                    name,
                    name_size,
                    r#type: FLOAT,
                    int64_value,
                    value_size: 1,
                    ..Default::default()
                }],
                fingerprint: self.program.fingerprint().to_string(),
            }
        })
    }

    fn report_memory(&self, args: &mut sys::Executable_GetCompiledMemoryStats) {
        let (memory, int) = (self.program.executable.memory(), |n: usize| n.min(i64::MAX as usize) as i64);
        let arguments =
            self.program.graph().input_types().iter().map(Type::bytes).fold(0, usize::saturating_add);
        let peak = [memory.outputs.saturating_sub(memory.aliased), memory.temporaries];
        *args = sys::Executable_GetCompiledMemoryStats {
            struct_size: args.struct_size,
            extension_start: args.extension_start,
            executable: args.executable,
            generated_code_size_in_bytes: int(memory.code),
            argument_size_in_bytes: int(arguments),
            output_size_in_bytes: int(memory.outputs),
            alias_size_in_bytes: int(memory.aliased),
            temp_size_in_bytes: int(memory.temporaries),
            peak_memory_in_bytes: int(peak.into_iter().fold(arguments, usize::saturating_add)),
            ..Default::default()
        };
    }
}

/// Bytes that the client frees: where they are, how many, their handle and its deleter.
fn given_bytes(bytes: Vec<u8>) -> (*const u8, usize, Handle, Option<unsafe extern "C" fn(Handle)>) {
    (bytes.as_ptr(), bytes.len(), give(bytes), Some(release::<Vec<u8>>))
}

/// The options, and the one device that they name, if any.
fn read_options(client: &Client, bytes: &[u8]) -> Result<(CompileOptions, Option<usize>)> {
    let options = CompileOptions::decode(bytes).map_err(|why| error!(Value, "bad compile options: {why}"))?;
    let (count, first) = options.devices();
    require!(count == 1, NotImplemented, "tenzr's plugin runs a program on one device, not on {count}");
    Ok((options, first.map(|id| client.find(id)).transpose()?))
}

// The functions below are unsafe for one reason: their pointers must be valid as the header describes.

unsafe fn executable<'a>(handle: Handle) -> Result<&'a Executable> {
    // SAFETY: passed on to the caller.
    unsafe { object(handle) }
}

unsafe fn compile(args: &sys::Client_Compile) -> Result<Program> {
    // SAFETY: passed on to the caller.
    let (format, module, (options, device)) = unsafe {
        let program = object::<sys::Program>(args.program.cast_mut().cast())?;
        let options = sys::slice(args.compile_options, args.compile_options_size);
        let format = sys::text(program.format, program.format_size);
        (format, sys::slice(program.code, program.code_size), read_options(object(args.client)?, options)?)
    };
    require!(format == "mlir", NotImplemented, "tenzr's plugin compiles the format \"mlir\", not {format:?}");
    Program::compile(module, device.unwrap_or(0), options.is_set(UNFUSED))
}

unsafe fn load(args: &sys::Executable_DeserializeAndLoad) -> Result<Program> {
    // SAFETY: passed on to the caller.
    unsafe {
        let (client, size) = (object(args.client)?, args.overridden_serialized_compile_options_size);
        let (_, device) = read_options(client, sys::slice(args.overridden_serialized_compile_options, size))?;
        let bytes = sys::slice(args.serialized_executable, args.serialized_executable_size);
        let program = Program::deserialize(bytes, device)?;
        client.find(program.device as i64).map(|_| program)
    }
}

#[inline]
unsafe fn execute(args: &sys::LoadedExecutable_Execute) -> Result<()> {
    require!(args.num_devices == 1, Value, "the program runs on one device, not on {}", args.num_devices);
    // SAFETY: passed on to the caller. A list of handles that are not null is a list of references.
    unsafe {
        let Executable { program, deleted, .. } = executable(args.executable)?;
        require!(!deleted.load(Ordering::Relaxed), Value, "the executable has been deleted");
        let options = object::<sys::ExecuteOptions>(args.options.cast())?;
        let kept = sys::slice(options.non_donatable_input_indices, options.num_non_donatable_input_indices);
        let plain = Context { callbacks: &host::callback, unwraps: false };
        let &Context { callbacks, unwraps } = options.context.cast::<Context>().as_ref().unwrap_or(&plain);
        let device = args.execute_device.cast::<Device>().as_ref().map_or(program.device, |device| device.id);
        let handles = if args.num_args == 0 { &[] } else { sys::slice(*args.argument_lists, args.num_args) };
        require!(handles.iter().all(|handle| !handle.is_null()), Value, "an argument is null");
        let results =
            program.run(sys::slice(handles.as_ptr().cast::<&Buffer>(), handles.len()), kept, callbacks)?;
        for (i, tensor) in results.into_iter().enumerate() {
            let buffer = if unwraps { Buffer::lent(tensor) } else { Buffer::new(tensor, device) };
            (*args.output_lists).add(i).write(give(buffer));
        }
        if !args.device_complete_events.is_null() {
            args.device_complete_events.write(READY);
        }
    }
    Ok(())
}

pub fn register(table: &mut Table) {
    // SAFETY: the header has the client pass our own live handles, and lists of the lengths that it states.
    unsafe {
        answer! { table, a:
            Client_Compile => a.executable = Executable::give(compile(a)?.into());
            Executable_DeserializeAndLoad => a.loaded_executable = Executable::give(load(a)?.into());
            ExecuteContext_Create => a.context = give(Context { callbacks: &host::callback, unwraps: false });
            ExecuteContext_Destroy => release::<Context>(a.context);

            LoadedExecutable_Execute => execute(a)?;
            LoadedExecutable_Destroy => release::<Executable>(a.executable);
            LoadedExecutable_Delete => executable(a.executable)?.deleted.store(true, Ordering::Relaxed);
            LoadedExecutable_IsDeleted => a.is_deleted = executable(a.executable)?.deleted.load(Ordering::Relaxed);
            LoadedExecutable_GetExecutable =>
                a.executable = Executable::give(executable(a.loaded_executable)?.program.clone());
            LoadedExecutable_AddressableDevices => {
                let device = executable(a.executable)?.program.device;
                (a.addressable_devices, a.num_addressable_devices) = Device::list(device..device + 1);
            };
            LoadedExecutable_GetDeviceAssignment => {
                let options = CompileOptions::new(&[executable(a.executable)?.program.device as i32], &[]);
                (
                    a.serialized_bytes,
                    a.serialized_bytes_size,
                    a.serialized_device_assignment,
                    a.serialized_device_assignment_deleter,
                ) = given_bytes(options.assignment());
            };
            LoadedExecutable_Fingerprint => (a.executable_fingerprint, a.executable_fingerprint_size) =
                span(executable(a.executable)?.facts().fingerprint.as_bytes());

            Executable_Destroy => release::<Executable>(a.executable);
            Executable_Name => (a.executable_name, a.executable_name_size) =
                span(executable(a.executable)?.program.name.as_bytes());
            Executable_NumReplicas => a.num_replicas = 1;
            Executable_NumPartitions => a.num_partitions = 1;
            Executable_NumOutputs => a.num_outputs = executable(a.executable)?.program.graph().outputs.len();
            Executable_OutputElementTypes =>
                (a.output_types, a.num_output_types) = span(&executable(a.executable)?.facts().elements);
            Executable_OutputDimensions => {
                let Facts { dims, ranks, .. } = executable(a.executable)?.facts();
                (a.dims, (a.dim_sizes, a.num_outputs)) = (dims.as_ptr(), span(ranks));
            };
            Executable_OutputMemoryKinds => {
                let Facts { memory_kinds, memory_kind_sizes, .. } = executable(a.executable)?.facts();
                (a.memory_kind_sizes, (a.memory_kinds, a.num_outputs)) = (memory_kind_sizes.as_ptr(), span(memory_kinds));
            };
            Executable_Fingerprint => (a.executable_fingerprint, a.executable_fingerprint_size) =
                span(executable(a.executable)?.facts().fingerprint.as_bytes());
            Executable_GetCostAnalysis =>
                (a.properties, a.num_properties) = span(&executable(a.executable)?.facts().costs);
            Executable_SizeOfGeneratedCodeInBytes =>
                a.size_in_bytes = executable(a.executable)?.program.executable.memory().code as i64;
            Executable_GetCompiledMemoryStats => executable(a.executable)?.report_memory(a);
            Executable_Serialize =>
                (a.serialized_bytes, a.serialized_bytes_size, a.serialized_executable, a.serialized_executable_deleter) =
                    given_bytes(executable(a.executable)?.program.serialize()?);
        }
    }
}
