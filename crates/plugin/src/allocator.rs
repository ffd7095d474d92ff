//! The allocator of our libraries: mimalloc, made to give large blocks back once the program has moved on.
//!
//! mimalloc keeps freed blocks, which spares each call its page faults, and returns them to the system only
//! during some later free. Without one, NumPy or another process could never have that memory.

use std::alloc::{GlobalAlloc, Layout};
use std::ffi::c_void;
use std::mem::MaybeUninit;
use std::ptr::{null, null_mut};
use std::sync::atomic::{AtomicBool, AtomicU32, Ordering::SeqCst};
use std::time::Duration;

use mimalloc::MiMalloc;
use tenzr_ir::available_memory;

const LARGE_BYTES: usize = 8 << 20;

/// Memory goes back when no large block has been freed for this long.
const IDLE: Duration = Duration::from_secs(2);

static FREED: AtomicBool = AtomicBool::new(false);

/// The process in which a thread is waiting for that, or 0. A forked child inherits no thread.
static WATCHER: AtomicU32 = AtomicU32::new(0);

unsafe extern "C" {
    safe fn mi_collect(force: bool);
    safe fn mi_malloc(size: usize) -> *mut u8;
}

/// Gives all memory that is kept for reuse back to the system.
fn trim() {
    // mimalloc ignores a thread that has never allocated.
    drop(std::hint::black_box(Box::new(0u8)));
    mi_collect(true);
}

/// Work that needs this many bytes asks the system first whether it has them.
pub const CHECKED_BYTES: usize = 1 << 28;

/// Refuses work that would get its memory promised, and then be killed for touching it.
pub fn ensure_room(bytes: usize) -> anyhow::Result<()> {
    if bytes < CHECKED_BYTES || bytes <= available_memory() {
        return Ok(());
    }
    trim();
    let room = available_memory();
    require!(
        bytes <= room,
        Memory,
        "the program needs {bytes} bytes of memory for its results and intermediate arrays, but {room} are available"
    );
    Ok(())
}

#[cold]
fn trim_when_idle() {
    extern "C" fn watch(_: *mut c_void) -> *mut c_void {
        while FREED.swap(false, SeqCst) {
            std::thread::sleep(IDLE);
        }
        WATCHER.store(0, SeqCst);
        trim();
        null_mut()
    }
    FREED.store(true, SeqCst);
    let process = std::process::id();
    if WATCHER.swap(process, SeqCst) != process {
        let mut thread = MaybeUninit::uninit();
        // SAFETY: `watch` takes nothing, and a thread that started has its id set. `std::thread` will not do,
        // since it allocates and needs thread-locals, which may be gone when a block is freed.
        unsafe {
            match libc::pthread_create(thread.as_mut_ptr(), null(), watch, null_mut()) {
                0 => _ = libc::pthread_detach(thread.assume_init()),
                _ => WATCHER.store(0, SeqCst),
            }
        }
    }
}

/// Tracing allocates and frees many small nodes, which mimalloc does several times as fast as glibc.
pub struct Allocator;

// SAFETY: every call goes to mimalloc, with the alignment that it asks for.
unsafe impl GlobalAlloc for Allocator {
    #[inline]
    unsafe fn alloc(&self, layout: Layout) -> *mut u8 {
        // mimalloc aligns as `malloc` does, and its plain entry takes half the instructions.
        if layout.align() <= 16 && layout.size() >= layout.align() {
            return mi_malloc(layout.size());
        }
        // SAFETY: passed on to the caller.
        unsafe { MiMalloc.alloc(layout) }
    }

    #[inline]
    unsafe fn alloc_zeroed(&self, layout: Layout) -> *mut u8 {
        // SAFETY: passed on to the caller.
        unsafe { MiMalloc.alloc_zeroed(layout) }
    }

    #[inline]
    unsafe fn realloc(&self, block: *mut u8, layout: Layout, size: usize) -> *mut u8 {
        // SAFETY: passed on to the caller.
        unsafe { MiMalloc.realloc(block, layout, size) }
    }

    #[inline]
    unsafe fn dealloc(&self, block: *mut u8, layout: Layout) {
        // SAFETY: passed on to the caller.
        unsafe { MiMalloc.dealloc(block, layout) };
        if layout.size() >= LARGE_BYTES {
            trim_when_idle();
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn blocks_are_aligned_as_asked() {
        for (size, align) in (1..200).flat_map(|size| [1, 8, 16, 64].map(|align| (size, align))) {
            let layout = Layout::from_size_align(size, align).unwrap();
            // SAFETY: the size is not zero, and each block is freed once with its layout.
            unsafe {
                for block in [(); 4].map(|()| Allocator.alloc(layout)) {
                    assert!(!block.is_null() && block.addr() % align == 0);
                    Allocator.dealloc(block, layout);
                }
            }
        }
    }
}
