//! The threads that kernels share.
//!
//! One job runs at a time, and its caller takes part. A caller that finds the pool taken, by another thread or
//! by an enclosing job, runs its tasks itself. A job never waits for a worker that has not yet joined it, so a
//! busy machine costs only the parallelism.

use std::any::Any;
use std::os::unix::thread::JoinHandleExt;
use std::panic::{AssertUnwindSafe, catch_unwind, resume_unwind};
use std::ptr::null_mut;
use std::sync::atomic::Ordering::{AcqRel, Acquire, Relaxed, Release, SeqCst};
use std::sync::atomic::{AtomicBool, AtomicPtr, AtomicU64, AtomicUsize};
use std::sync::{Mutex, OnceLock};
use std::thread::{self, Thread};
use std::time::{Duration, Instant};

use crate::interrupt;
use crate::mode::FloatMode;
use crate::placement::Placement;

const MAX_THREADS: usize = 256;

/// A waiting thread spins this long, and then offers its core to others between looks.
const SPIN: Duration = Duration::from_micros(40);

/// A worker sleeps after this long without work. Waking it costs tens of microseconds.
const PATIENCE: Duration = Duration::from_micros(600);

// The state word: how many workers are in the job, whether more may join, and the job's number.
const INSIDE: u64 = (1 << 16) - 1;
const OPEN: u64 = 1 << 16;
const JOB: u64 = 1 << 17;

/// Keeps a value out of its neighbours' cache lines.
#[derive(Default)]
#[repr(align(128))]
struct Padded<T>(T);

#[derive(Default)]
struct Seat {
    /// How many tasks of this thread's share have been taken.
    taken: Padded<AtomicUsize>,
    asleep: AtomicBool,
    thread: OnceLock<Thread>,
}

struct Job<'a> {
    task: &'a (dyn Fn(usize) + Sync),
    tasks: usize,
    /// The number of shares into which the tasks are split.
    shares: usize,
    mode: FloatMode,
    /// Set once a task has panicked or the caller is to stop, so that long tasks end at their next poll.
    cancelled: AtomicBool,
    panic: Mutex<Option<Box<dyn Any + Send>>>,
}

struct Pool {
    state: Padded<(AtomicU64, AtomicPtr<Job<'static>>)>,
    /// Held by the thread whose job runs.
    caller: Padded<Mutex<Placement>>,
    /// The caller's seat comes first.
    seats: Box<[Seat]>,
}

static POOL: AtomicPtr<Pool> = AtomicPtr::new(null_mut());

/// The number of threads that a job may use: `TENZR_THREADS`, or else what affinity and quotas allow.
pub fn threads() -> usize {
    static THREADS: AtomicUsize = AtomicUsize::new(0);
    if THREADS.load(Relaxed) == 0 {
        let asked = std::env::var("TENZR_THREADS").ok().and_then(|text| text.trim().parse().ok());
        let allowed = || thread::available_parallelism().map_or(1, usize::from);
        THREADS.store(asked.filter(|&n| n > 0).unwrap_or_else(allowed).min(MAX_THREADS), Relaxed);
    }
    THREADS.load(Relaxed)
}

/// Calls `task` once for each index below `tasks`, on all threads, and returns when all are done.
///
/// Each thread starts on a contiguous share of the indices, the same one in every job, so that data stays in its
/// cache from one kernel to the next. Then it helps the others. A job costs about half a microsecond.
pub fn run(tasks: usize, task: &(dyn Fn(usize) + Sync)) {
    if tasks > 1 && threads() > 1 {
        let pool = Pool::get();
        if let Ok(mut placement) = pool.caller.0.try_lock() {
            placement.avoid_caller();
            let panic = pool.run(tasks, task);
            drop(placement);
            if let Some(panic) = panic {
                resume_unwind(panic);
            }
            return;
        }
    }
    for index in 0..tasks {
        interrupt::poll();
        task(index);
    }
}

/// Calls `task(index, chunk)` for each run of `chunk` elements of `data`, on all threads. The last may be short.
pub fn for_chunks<T: Send>(data: &mut [T], chunk: usize, task: impl Fn(usize, &mut [T]) + Sync) {
    let (len, chunk) = (data.len(), chunk.max(1));
    let shared = Disjoint::new(data);
    run(len.div_ceil(chunk), &|index| {
        let start = index * chunk;
        // SAFETY: each index comes once, and the ranges of different indices do not meet.
        task(index, unsafe { shared.range(start, chunk.min(len - start)) });
    });
}

/// A mutable slice that tasks share, each writing its own parts.
pub struct Disjoint<'a, T> {
    start: *mut T,
    len: usize,
    borrow: std::marker::PhantomData<&'a mut [T]>,
}

// SAFETY: it hands out only disjoint `&mut [T]`, which may cross threads when `T` may.
unsafe impl<T: Send> Sync for Disjoint<'_, T> {}

impl<'a, T> Disjoint<'a, T> {
    pub fn new(data: &'a mut [T]) -> Self {
        Disjoint { start: data.as_mut_ptr(), len: data.len(), borrow: std::marker::PhantomData }
    }

    /// The first element, for tasks whose parts are not contiguous.
    pub fn as_ptr(&self) -> *mut T {
        self.start
    }

    /// # Safety
    /// No other live borrow from this value may overlap the range.
    #[expect(clippy::mut_from_ref, reason = "the caller keeps the ranges apart")]
    pub unsafe fn range(&self, start: usize, len: usize) -> &mut [T] {
        assert!(start <= self.len && len <= self.len - start, "the range must lie in the slice");
        // SAFETY: the range is in bounds, and the caller vouches that nobody else has it.
        unsafe { std::slice::from_raw_parts_mut(self.start.add(start), len) }
    }
}

/// Waits for `ready` without sleeping, and says whether it came within `limit`.
fn wait(limit: Duration, ready: impl Fn() -> bool) -> bool {
    let mut start = None;
    loop {
        for _ in 0..32 {
            if ready() {
                return true;
            }
            std::hint::spin_loop();
        }
        match start.get_or_insert_with(Instant::now).elapsed() {
            waited if waited > limit => return false,
            waited if waited > SPIN => thread::yield_now(),
            _ => {}
        }
    }
}

impl Pool {
    fn get() -> &'static Pool {
        if POOL.load(Acquire).is_null() {
            Pool::start();
        }
        // SAFETY: a published pool is never freed.
        unsafe { &*POOL.load(Acquire) }
    }

    /// Takes no global lock, since a fork could leave one held.
    #[cold]
    fn start() {
        extern "C" fn forget() {
            POOL.store(null_mut(), Relaxed);
        }
        // SAFETY: the handler only stores to an atomic. A child has no workers, so it starts its own pool.
        unsafe { libc::pthread_atfork(None, None, Some(forget)) };
        let seats = (0..threads()).map(|_| Seat::default()).collect();
        let pool: &Pool =
            Box::leak(Box::new(Pool { state: Padded::default(), caller: Padded::default(), seats }));
        let mut placement = pool.caller.0.lock().expect("the pool is new");
        if POOL.compare_exchange(null_mut(), std::ptr::from_ref(pool).cast_mut(), AcqRel, Acquire).is_ok() {
            for seat in 1..pool.seats.len() {
                // If the system refuses a thread, the others take its share.
                let worker =
                    thread::Builder::new().name(format!("tenzr-{seat}")).spawn(move || pool.serve(seat));
                placement.workers.extend(worker.map(JoinHandleExt::into_pthread_t));
            }
        }
    }

    /// Runs a job for the thread that holds `caller`, and returns the first panic.
    fn run(&self, tasks: usize, task: &(dyn Fn(usize) + Sync)) -> Option<Box<dyn Any + Send>> {
        let (state, slot) = &self.state.0;
        let seats = &self.seats[..self.seats.len().min(tasks)];
        let job = Job {
            task,
            tasks,
            shares: seats.len(),
            mode: FloatMode::current(),
            cancelled: AtomicBool::new(false),
            panic: Mutex::new(None),
        };
        seats.iter().for_each(|seat| seat.taken.0.store(0, Relaxed));
        slot.store(std::ptr::from_ref(&job).cast_mut().cast(), Relaxed);
        state.fetch_add(JOB | OPEN, SeqCst);
        for seat in seats.iter().filter(|seat| seat.asleep.load(SeqCst) && seat.asleep.swap(false, SeqCst)) {
            seat.thread.get().into_iter().for_each(Thread::unpark);
        }
        self.work(&job, 0);
        state.fetch_and(!OPEN, AcqRel);
        while !wait(PATIENCE, || state.load(Acquire) & INSIDE == 0) {
            job.cancelled.fetch_or(interrupt::is_due(), Relaxed);
        }
        job.panic.into_inner().ok().flatten()
    }

    fn work(&self, job: &Job, seat: usize) {
        let tasks = || {
            for share in (seat..seat + job.shares).map(|share| share % job.shares) {
                let (first, end) = (job.tasks * share / job.shares, job.tasks * (share + 1) / job.shares);
                let taken = &self.seats[share].taken.0;
                while first + taken.load(Relaxed) < end {
                    let index = first + taken.fetch_add(1, Relaxed);
                    if index < end {
                        interrupt::poll();
                        (job.task)(index);
                    }
                }
            }
        };
        if let Err(panic) = catch_unwind(AssertUnwindSafe(tasks))
            && let Ok(mut first) = job.panic.lock()
        {
            first.get_or_insert(panic);
            job.cancelled.store(true, Relaxed);
            // The other threads then find every share taken.
            self.seats[..job.shares].iter().for_each(|seat| seat.taken.0.store(job.tasks, Relaxed));
        }
    }

    fn serve(&self, index: usize) {
        let ((state, slot), seat) = (&self.state.0, &self.seats[index]);
        seat.thread.get_or_init(thread::current);
        let mut seen = 0;
        loop {
            let fresh = || state.load(SeqCst) / JOB != seen;
            if !wait(PATIENCE, fresh) {
                seat.asleep.store(true, SeqCst);
                if !fresh() {
                    thread::park();
                }
                seat.asleep.store(false, SeqCst);
                continue;
            }
            let joined = state.fetch_update(AcqRel, Acquire, |word| (word & OPEN != 0).then_some(word + 1));
            let (Ok(word) | Err(word)) = joined;
            seen = word / JOB;
            if joined.is_ok() {
                // SAFETY: the job outlives every worker that joined it while it was open.
                let job = unsafe { &*slot.load(Relaxed) };
                job.mode.set();
                interrupt::watch(&|| job.cancelled.load(Relaxed), || self.work(job, index));
                state.fetch_sub(1, Release);
            }
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn every_task_runs_once_for_concurrent_and_nested_callers() {
        let caller = || {
            for len in 0..300 {
                let mut counts = vec![0; len];
                for_chunks(&mut counts, 7, |_, chunk| {
                    for_chunks(chunk, 2, |_, pair| pair.iter_mut().for_each(|n| *n += 1))
                });
                assert!(counts.iter().all(|&n| n == 1));
            }
        };
        thread::scope(|scope| (0..4).for_each(|_| drop(scope.spawn(caller))));
    }

    #[test]
    fn a_panic_reaches_the_caller_and_the_pool_lives_on() {
        assert!(catch_unwind(|| run(64, &|index| assert_ne!(index, 50))).is_err());
        let total = AtomicUsize::new(0);
        run(64, &|index| _ = total.fetch_add(index, Relaxed));
        assert_eq!(total.into_inner(), 63 * 32);
    }
}
