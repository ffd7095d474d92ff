//! The thread's floating-point control register, in which XLA turns subnormals off.

use std::arch::asm;

/// A value of the floating-point control register.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct FloatMode(u32);

#[cfg(target_arch = "x86_64")]
impl FloatMode {
    /// Flush-to-zero and denormals-are-zero.
    const FLUSH: u32 = 0x8040;

    #[inline]
    pub fn current() -> FloatMode {
        let mut word = 0u32;
        // SAFETY: it writes four bytes to `word`.
        unsafe { asm!("stmxcsr [{}]", in(reg) &raw mut word, options(nostack, preserves_flags)) };
        // The low bits are sticky exception flags, not a mode.
        FloatMode(word & !0x3f)
    }

    fn write(self) {
        // SAFETY: the word came from this register, with at most the flush bits changed.
        unsafe { asm!("ldmxcsr [{}]", in(reg) &raw const self.0, options(nostack)) };
    }
}

#[cfg(target_arch = "aarch64")]
impl FloatMode {
    const FLUSH: u32 = 1 << 24;

    pub fn current() -> FloatMode {
        let word: u64;
        // SAFETY: it only reads the register.
        unsafe { asm!("mrs {}, fpcr", out(reg) word, options(nostack, preserves_flags)) };
        FloatMode(word as u32)
    }

    fn write(self) {
        // SAFETY: the word came from this register, with at most the flush bit changed.
        unsafe { asm!("msr fpcr, {}", in(reg) u64::from(self.0), options(nostack, preserves_flags)) };
    }
}

impl FloatMode {
    /// Makes it this thread's mode.
    #[inline]
    pub fn set(self) {
        if FloatMode::current() != self {
            self.write();
        }
    }

    /// The same mode, with subnormals kept or flushed to zero.
    pub fn with_subnormals(self, kept: bool) -> FloatMode {
        FloatMode(if kept { self.0 & !Self::FLUSH } else { self.0 | Self::FLUSH })
    }

    /// Runs `work` in this mode, and then restores the thread's own, also after a panic.
    #[inline]
    pub fn during<T>(self, work: impl FnOnce() -> T) -> T {
        struct Restore(FloatMode);
        impl Drop for Restore {
            #[inline]
            fn drop(&mut self) {
                self.0.set();
            }
        }
        let _restore = Restore(FloatMode::current());
        self.set();
        work()
    }
}
