//! Working space that each thread reuses, so that it stays mapped and in cache.

use std::alloc::{Layout, dealloc};
use std::cell::RefCell;
use std::ptr::NonNull;

/// A temporary buffer of this many bytes could not be had.
#[derive(Clone, Copy, Debug)]
pub struct OutOfMemory(pub usize);

/// Larger blocks go back to the allocator.
const KEPT_BYTES: usize = 2 << 20;

struct Allocation(NonNull<u8>, Layout);

impl Drop for Allocation {
    fn drop(&mut self) {
        // SAFETY: the block was allocated with this layout.
        unsafe { dealloc(self.0.as_ptr(), self.1) }
    }
}

thread_local! {
    /// Users nest, so a stack gives each the block that it had last time.
    static SPARE: RefCell<Vec<Allocation>> = const { RefCell::new(Vec::new()) };
}

/// Bytes aligned to a cache line. They hold anything until they are written.
pub struct Scratch(Option<Allocation>, usize);

impl Scratch {
    #[inline]
    pub fn new(bytes: usize) -> Result<Scratch, OutOfMemory> {
        if bytes == 0 {
            return Ok(Scratch(None, 0));
        }
        let spare = (bytes <= KEPT_BYTES).then(|| SPARE.try_with(|spare| spare.borrow_mut().pop()).ok()?);
        if let Some(block) = spare.flatten().filter(|block| block.1.size() >= bytes) {
            return Ok(Scratch(Some(block), bytes));
        }
        let layout = Layout::from_size_align(bytes, 64).map_err(|_| OutOfMemory(bytes))?;
        let start = crate::memory::allocate(layout).ok_or(OutOfMemory(bytes))?;
        Ok(Scratch(Some(Allocation(start, layout)), bytes))
    }

    /// For callers that cannot report an error.
    ///
    /// # Panics
    /// If there is no memory.
    #[inline]
    pub fn expect(bytes: usize) -> Scratch {
        Scratch::new(bytes).unwrap_or_else(|_| panic!("cannot allocate {bytes} bytes of working space"))
    }

    #[inline]
    pub fn as_ptr(&self) -> *mut u8 {
        self.0.as_ref().map_or(std::ptr::without_provenance_mut(64), |block| block.0.as_ptr())
    }

    #[inline]
    pub fn bytes(&mut self) -> &mut [u8] {
        // SAFETY: the block is ours, initialised, and at least this long.
        unsafe { std::slice::from_raw_parts_mut(self.as_ptr(), self.1) }
    }
}

impl Drop for Scratch {
    #[inline]
    fn drop(&mut self) {
        if let Some(block) = self.0.take().filter(|block| block.1.size() <= KEPT_BYTES) {
            let _ = SPARE.try_with(|spare| spare.borrow_mut().push(block));
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn nested_users_get_their_own_blocks_again() {
        let addresses = || {
            let [outer, inner] = [1000, 100].map(Scratch::expect);
            let both = [outer.as_ptr(), inner.as_ptr()];
            drop(inner);
            both
        };
        let first = addresses();
        assert!(first[0] != first[1] && first.iter().all(|start| start.addr().is_multiple_of(64)));
        assert_eq!(addresses(), first);
    }

    #[test]
    fn an_impossible_size_is_an_error() {
        assert!(Scratch::new(usize::MAX - 3).is_err());
    }
}
