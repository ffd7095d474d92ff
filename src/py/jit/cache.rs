//! The traces of one jitted function, by signature.

use std::collections::VecDeque;
use std::sync::atomic::{AtomicU64, Ordering::Relaxed};
use std::sync::{Arc, OnceLock};

use pyo3::gc::{PyTraverseError, PyVisit};
use pyo3::prelude::*;
use rustc_hash::{FxHashMap, FxHashSet};

use super::explain::Sketch;
use super::guards::{Fetched, Guards, node_of};
use super::key::Key;
use super::numbers::Facts;
use super::trace::Outline;
use crate::expr::Expr;
use crate::ir::{Digest, Region};
use crate::runtime::Program;

/// The most traces that a function keeps, and the most for one signature.
const MAX_ENTRIES: usize = 512;
const MAX_VARIANTS: usize = 16;

/// The most reasons that `explain` keeps.
const MAX_REASONS: usize = 100;

/// Comparing this much on each call is worth a warning, and keeping a stale copy of it is not worth it.
pub const LARGE_BYTES: usize = 1 << 20;

/// Where a program's leading input comes from.
pub enum Capture {
    Fixed(Expr),
    /// The array that a guard's step fetches on each call.
    Fetched(usize),
}

/// A trace's program. It takes only the inputs that the graph reads, since each one costs time on every call.
pub struct Executable {
    pub program: Program,
    pub takes: Vec<bool>,
}

pub struct Entry {
    pub id: u64,
    pub key: Key,
    pub facts: Facts,
    pub guards: Guards,
    /// What it did that the next call must do again, so that it serves no other: it changed state that it read, or
    /// may have used the time.
    pub unsettled: Option<String>,
    pub graph: Region,
    pub captures: Vec<Capture>,
    /// The graph's inputs that are donated.
    pub donated: Vec<usize>,
    pub outline: Outline,
    pub program: OnceLock<Executable>,
    pub sketch: Sketch,
    /// Why it was traced, unless it was the first.
    pub reason: Option<String>,
    /// The function's clock when it was last used.
    pub used: AtomicU64,
}

impl Entry {
    /// The captured arrays as they are now; none if the entry no longer holds.
    pub fn captures<'py>(&self, py: Python<'py>, typed: &[Bound<'py, PyAny>]) -> PyResult<Option<Vec<Expr>>> {
        let mut fetched = Fetched::new();
        if !self.guards.check(py, typed, &mut fetched)? {
            return Ok(None);
        }
        if self.captures.is_empty() {
            return Ok(Some(Vec::new()));
        }
        let node = |capture: &Capture| match capture {
            Capture::Fixed(node) => node.ensure_alive().is_ok().then(|| node.clone()),
            Capture::Fetched(step) => fetched[*step].as_ref().and_then(node_of),
        };
        Ok(self.captures.iter().map(node).collect())
    }
}

/// The entries whose keys share a hash, newest first. It is replaced whole, so that it can be read unlocked.
pub type Bucket = Arc<[Arc<Entry>]>;

/// How often a jitted function has found, made or loaded a program.
#[pyclass(frozen, eq, get_all, module = "tenzr._core")]
#[derive(Clone, Copy, Default, PartialEq)]
pub struct CacheInfo {
    /// Calls that found their trace.
    pub hits: u64,
    pub traces: u64,
    /// Programs that were loaded from the disk cache.
    pub disk_hits: u64,
    /// Programs that were compiled.
    pub compiles: u64,
    /// The traces that are kept now.
    pub currsize: usize,
}

#[pymethods]
impl CacheInfo {
    fn __repr__(&self) -> String {
        let CacheInfo { hits, traces, disk_hits, compiles, currsize } = self;
        format!(
            "CacheInfo(hits={hits}, traces={traces}, disk_hits={disk_hits}, compiles={compiles}, currsize={currsize})"
        )
    }
}

/// The warnings that a function gives at most once.
#[derive(Clone, Copy, PartialEq, Eq, Hash)]
pub enum Warning {
    Recompiles,
    LargeArray,
    Unsettled,
}

/// No Python code may run while this is locked, so methods hand back the entries that they remove.
#[derive(Default)]
pub struct Cache {
    buckets: FxHashMap<u64, Bucket>,
    pub info: CacheInfo,
    /// The number of each trace after the first, with its cause.
    pub reasons: VecDeque<(u64, String)>,
    /// The distinct programs that it has needed, for as long as their number matters.
    pub programs: FxHashSet<Digest>,
    pub warned: FxHashSet<Warning>,
}

impl Cache {
    pub fn bucket(&self, hash: u64) -> Option<Bucket> {
        self.buckets.get(&hash).cloned()
    }

    pub fn touch(&self, entry: &Entry) {
        entry.used.store(self.info.hits + self.info.traces, Relaxed);
    }

    /// The entries, from the most recently used.
    pub fn entries(&self) -> Vec<Arc<Entry>> {
        let mut entries: Vec<_> = self.buckets.values().flat_map(|bucket| bucket.iter().cloned()).collect();
        entries.sort_unstable_by_key(|entry| std::cmp::Reverse(entry.used.load(Relaxed)));
        entries
    }

    #[must_use = "drop it after unlocking"]
    pub fn remove(&mut self, entry: &Entry) -> Option<Bucket> {
        let hash = entry.key.hash();
        let old = self.buckets.remove(&hash)?;
        let rest: Bucket = old.iter().filter(|other| other.id != entry.id).cloned().collect();
        self.info.currsize -= old.len() - rest.len();
        if !rest.is_empty() {
            self.buckets.insert(hash, rest);
        }
        Some(old)
    }

    #[must_use = "drop them after unlocking"]
    pub fn insert(&mut self, entry: Arc<Entry>) -> Vec<Bucket> {
        self.info.traces += 1;
        self.touch(&entry);
        if let Some(reason) = &entry.reason {
            self.reasons.push_back((self.info.traces, reason.clone()));
            self.reasons.drain(..self.reasons.len().saturating_sub(MAX_REASONS));
        }
        let hash = entry.key.hash();
        let variants = self.bucket(hash).unwrap_or_default();
        let oldest = match variants.len() {
            // Each value of a number is a signature of its own.
            MAX_VARIANTS.. if entry.facts.specialized().is_empty() => {
                variants.iter().min_by_key(|entry| entry.used.load(Relaxed)).cloned()
            }
            _ if self.info.currsize >= MAX_ENTRIES => self.entries().pop(),
            _ => None,
        };
        let removed = oldest.and_then(|oldest| self.remove(&oldest));
        let bucket =
            [entry].into_iter().chain(self.bucket(hash).unwrap_or_default().iter().cloned()).collect();
        self.buckets.insert(hash, bucket);
        self.info.currsize += 1;
        removed.into_iter().chain([variants]).collect()
    }

    pub fn traverse(&self, visit: &PyVisit<'_>) -> Result<(), PyTraverseError> {
        self.buckets.values().flat_map(|bucket| bucket.iter()).try_for_each(|entry| {
            entry.key.traverse(visit)?;
            entry.guards.traverse(visit)?;
            entry.outline.traverse(visit)
        })
    }
}
