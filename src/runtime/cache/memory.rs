//! A bounded table whose values are made once, however many threads ask.

use std::hash::Hash;
use std::num::NonZeroUsize;
use std::sync::{Arc, Mutex, OnceLock};

use anyhow::Result;
use lru::LruCache;
use rustc_hash::FxBuildHasher;

use crate::runtime::host::lock;

struct Slot<V> {
    value: OnceLock<Arc<V>>,
    making: Mutex<()>,
}

/// Keeps the values that were used last.
pub struct Table<K, V>(Mutex<LruCache<K, Arc<Slot<V>>, FxBuildHasher>>);

impl<K: Hash + Eq, V> Table<K, V> {
    pub fn new(capacity: NonZeroUsize) -> Self {
        let mut slots = LruCache::unbounded_with_hasher(FxBuildHasher);
        slots.resize(capacity);
        Table(Mutex::new(slots))
    }

    /// The value, if it is ready. This never waits for one.
    pub fn get(&self, key: &K) -> Option<Arc<V>> {
        lock(&self.0).get(key)?.value.get().cloned()
    }

    /// The value, from `make` unless another thread has made it or is doing so. An error is not remembered.
    pub fn get_or_make(&self, key: K, make: impl FnOnce() -> Result<V>) -> Result<Arc<V>> {
        let mut slots = lock(&self.0);
        let (slot, evicted) = match slots.get(&key) {
            Some(slot) => (slot.clone(), None),
            None => {
                let slot = Arc::new(Slot { value: OnceLock::new(), making: Mutex::new(()) });
                (slot.clone(), slots.push(key, slot))
            }
        };
        // Freeing an executable takes a while, so unlock first.
        drop(slots);
        drop(evicted);
        let _making = lock(&slot.making);
        match slot.value.get() {
            Some(value) => Ok(value.clone()),
            None => make().map(|value| slot.value.get_or_init(|| Arc::new(value)).clone()),
        }
    }
}

#[cfg(test)]
mod tests {
    use std::sync::atomic::{AtomicUsize, Ordering::Relaxed};

    use super::*;

    #[test]
    fn racing_threads_make_a_value_once() {
        let (table, made) = (Table::new(NonZeroUsize::MIN), AtomicUsize::new(0));
        let ask = || assert_eq!(*table.get_or_make("key", || Ok(made.fetch_add(1, Relaxed))).unwrap(), 0);
        std::thread::scope(|scope| (0..8).for_each(|_| drop(scope.spawn(ask))));
        assert_eq!(made.into_inner(), 1);
    }

    #[test]
    fn errors_are_forgotten_and_the_least_used_value_goes_first() {
        let table = Table::new(NonZeroUsize::new(2).unwrap());
        assert!(table.get_or_make(1, || fail!(Value, "not yet")).is_err());
        for key in [1, 2, 1, 3] {
            table.get_or_make(key, || Ok(10 * key)).unwrap();
        }
        assert_eq!([1, 2, 3].map(|key| table.get(&key).map(|value| *value)), [Some(10), None, Some(30)]);
    }
}
