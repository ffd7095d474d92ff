//! Stopping long work from outside, as Ctrl-C does.
//!
//! Long routines call [`poll`] between pieces of work, and the pool does so between tasks. When the watcher
//! says to stop, `poll` unwinds to [`watch`], so no routine has to pass the news along. The pool's other threads
//! watch the job that they are in, which its caller cancels.

use std::cell::Cell;
use std::panic::{AssertUnwindSafe, catch_unwind, resume_unwind};
use std::ptr::NonNull;
use std::time::Duration;

/// How often the watcher is asked. Asking may wait for an interpreter's lock.
const INTERVAL: Duration = Duration::from_millis(50);

struct Watcher<'a> {
    should_stop: &'a dyn Fn() -> bool,
    /// When it was last asked, or first polled.
    asked: Cell<Option<Duration>>,
    stopped: Cell<bool>,
}

thread_local! {
    static WATCHER: Cell<Option<NonNull<Watcher<'static>>>> = const { Cell::new(None) };
}

/// Runs `work`, and gives none if `should_stop` ended it, even if something on the way caught the unwinding.
pub fn watch<R>(should_stop: &dyn Fn() -> bool, work: impl FnOnce() -> R) -> Option<R> {
    let watcher = Watcher { should_stop, asked: Cell::new(None), stopped: Cell::new(false) };
    let outer = WATCHER.replace(Some(NonNull::from(&watcher).cast()));
    let outcome = catch_unwind(AssertUnwindSafe(work));
    WATCHER.set(outer);
    match outcome {
        _ if watcher.stopped.get() => None,
        Ok(result) => Some(result),
        Err(panic) => resume_unwind(panic),
    }
}

/// Unwinds to this thread's [`watch`] if its work is to stop. It takes ten nanoseconds there, and else one.
#[inline]
pub fn poll() {
    if let Some(watcher) = WATCHER.get() {
        // SAFETY: `watch` takes the pointer away before its watcher ends.
        unsafe { watcher.as_ref() }.poll();
    }
}

/// Whether the next [`poll`] will unwind.
pub(crate) fn is_due() -> bool {
    // SAFETY: as in `poll`.
    WATCHER.get().is_some_and(|watcher| unsafe { watcher.as_ref() }.is_stopped())
}

/// The time to within a few milliseconds, which is several times cheaper to read.
fn coarse_time() -> Duration {
    let mut time = libc::timespec { tv_sec: 0, tv_nsec: 0 };
    // SAFETY: it writes only `time`.
    unsafe { libc::clock_gettime(libc::CLOCK_MONOTONIC_COARSE, &mut time) };
    Duration::new(time.tv_sec as u64, time.tv_nsec as u32)
}

impl Watcher<'_> {
    fn is_stopped(&self) -> bool {
        let now = coarse_time();
        match self.asked.get() {
            None => self.asked.set(Some(now)),
            Some(asked) if now - asked > INTERVAL && !self.stopped.get() => {
                self.asked.set(Some(now));
                self.stopped.set((self.should_stop)());
            }
            Some(_) => {}
        }
        self.stopped.get()
    }

    fn poll(&self) {
        if self.is_stopped() && !std::thread::panicking() {
            resume_unwind(Box::new("the work was interrupted"));
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn an_endless_job_stops_on_every_thread() {
        assert_eq!(watch(&|| true, || crate::pool::run(1 << 50, &|_| {})), None);
        let endless = |_| loop {
            poll()
        };
        assert_eq!(watch(&|| true, || crate::pool::run(8, &endless)), None);
        // The caller's own task ends, and it then only waits.
        let (caller, joined) = (std::thread::current().id(), std::sync::OnceLock::new());
        let others = |index| match std::thread::current().id() == caller {
            true => std::thread::sleep(Duration::from_millis(20)),
            false => joined.set(()).map_or((), |()| endless(index)),
        };
        assert_eq!(
            watch(&|| joined.get().is_some(), || crate::pool::run(2, &others)).is_none(),
            joined.get().is_some()
        );
        assert_eq!(watch(&|| false, || crate::pool::run(100, &|_| {})), Some(()));
    }
}
