//! Watches one trace, and turns what it read into guards.

use std::cell::{Cell, RefCell};
use std::rc::Rc;

use pyo3::exceptions::PyRuntimeError;
use pyo3::prelude::*;
use pyo3::types::PyFunction;
use rustc_hash::{FxHashMap, FxHashSet};

use super::Guards;
use super::frame::Frame;
use super::hook::{Listener, Listening, unheard};
use super::origin::Origin;
use super::outside::{self, Read};
use super::reads::{Reads, Reflection};
use super::step::{Held, Load, Names, Test, node_of};
use super::walk::{Explorer, parts};
use crate::expr::{Expr, scope};
use crate::ir::Tensor;
use crate::py::error::Raised;

/// Where a trace's reads start, beside its code's globals.
pub struct Roots<'a, 'py> {
    pub py: Python<'py>,
    /// The jitted function. A body has none, and is watched only for what it changes.
    pub function: Option<&'a Bound<'py, PyAny>>,
    /// The object whose method it is.
    pub receiver: Option<&'a Bound<'py, PyAny>>,
    /// Objects that are in the call's signature by identity.
    pub objects: &'a [Bound<'py, PyAny>],
    /// Objects that later calls may replace with others.
    pub arguments: &'a [Bound<'py, PyAny>],
}

/// State that a trace both read and changed. Its guards hold the state from before.
pub struct Change {
    pub name: String,
    pub kind: Changed,
}

#[derive(Clone, Copy, PartialEq)]
pub enum Changed {
    Value,
    /// An array that the program takes was rebound, as in `key, sub = split(key)`.
    Input,
    /// An iterator was advanced, which no guard shows.
    Iterator,
}

/// What a watched trace gives.
pub struct Watched {
    pub guards: Guards,
    /// For the node of each array that the guards fetch, by id, the step that does.
    pub arrays: ArraysByNode,
    pub change: Option<Change>,
    /// The generator from which it drew random numbers.
    pub drawn: Option<String>,
    /// What it read from outside the program, if that may have reached its result.
    pub outside: Option<String>,
    /// Whether it drew entropy that a seed may have replaced. Only a second trace can tell.
    pub is_doubtful: bool,
}

#[derive(Default)]
struct Recorder {
    /// It is taken out while in use, so that a panic leaves none.
    walk: Cell<Option<Box<Explorer>>>,
    is_for_jit: bool,
    failure: RefCell<Option<PyErr>>,
    /// The cached traces that have been replayed, by id.
    adopted: RefCell<FxHashSet<u64>>,
    /// The address of the frame that started the trace.
    base: usize,
    reads: RefCell<Vec<Read>>,
    /// Whether it may have read from outside while another profiler kept that from being seen.
    is_blind: Cell<bool>,
    made_unseeded: Cell<bool>,
}

impl Recorder {
    fn update<R>(&self, work: impl FnOnce(&mut Explorer) -> PyResult<R>) -> Option<R> {
        let mut walk = self.walk.take()?;
        let result = work(&mut walk).map_err(|error| self.failure.replace(Some(error))).ok()?;
        if std::mem::take(&mut walk.may_read_outside) && !Python::attach(outside::start_profiling) {
            self.is_blind.set(true);
        }
        self.walk.set(Some(walk));
        Some(result)
    }

    fn take(&self) -> PyResult<Box<Explorer>> {
        let failure =
            || self.failure.take().unwrap_or_else(|| PyRuntimeError::new_err("jit lost track of a trace"));
        self.walk.take().ok_or_else(failure)
    }
}

thread_local! {
    /// The open watches, from the outermost in.
    static RECORDERS: RefCell<Vec<Rc<Recorder>>> = const { RefCell::new(Vec::new()) };
}

/// The open watches, from the innermost out. Python code may run between two of them.
fn recorders() -> impl Iterator<Item = Rc<Recorder>> {
    let count = RECORDERS.with_borrow(Vec::len);
    (0..count).rev().filter_map(|position| RECORDERS.with_borrow(|all| all.get(position).cloned()))
}

fn innermost_jit() -> Option<Rc<Recorder>> {
    recorders().find(|recorder| recorder.is_for_jit)
}

/// Tells each open watch that the running frame reads from outside the program.
pub(super) fn note_read(py: Python<'_>, source: &str) {
    for recorder in recorders() {
        if let Some(Some(read)) = recorder.update(|_| Read::here(py, source, recorder.base)) {
            recorder.reads.borrow_mut().push(read);
        }
    }
}

/// Passes the hook's news on to the open watches.
struct Broadcast;

impl Listener for Broadcast {
    fn started<'py>(&self, function: &Bound<'py, PyFunction>, frame: &Frame<'py>) -> Origin {
        let (code, globals) = parts(function);
        let reads = match Reads::of(&code) {
            Ok(reads) => reads,
            Err(error) => {
                recorders().for_each(|open| _ = open.update(|_| Err::<(), _>(error.clone_ref(code.py()))));
                return Origin::User;
            }
        };
        // SAFETY: `Random.seed` has the parameters `self` and `a`.
        let is_unseeded = reads.seeds && unsafe { frame.parameter(1) }.is_some_and(|seed| seed.is_none());
        let mut is_nearest_jit = true;
        for recorder in recorders() {
            recorder.made_unseeded.set(recorder.made_unseeded.get() | is_unseeded);
            if !recorder.is_for_jit {
                if reads.origin == Origin::User
                    || reads.draws_entropy
                    || reads.discards_entropy
                    || reads.names_outside
                {
                    recorder.update(|walk| walk.run(function));
                }
            } else if std::mem::take(&mut is_nearest_jit) {
                recorder
                    .update(|walk| walk.run(function).and_then(|()| reads.inspection.apply(function, frame)));
            } else if reads.origin == Origin::User {
                // It adopts these reads in the end, but by then the function may have changed them.
                recorder.update(|walk| walk.run_code(&code, &globals).and_then(|()| walk.settle(code.py())));
            }
        }
        reads.origin
    }

    fn importing(&self, py: Python<'_>) {
        for recorder in recorders() {
            recorder.update(|walk| {
                walk.note_draws(py);
                Ok(())
            });
        }
    }

    fn imported(&self, py: Python<'_>) {
        recorders().for_each(|recorder| _ = recorder.update(|walk| walk.imported(py)));
    }
}

impl Roots<'_, '_> {
    fn start(&self) -> PyResult<Box<Explorer>> {
        let py = self.py;
        let mut walk = Box::<Explorer>::default();
        walk.is_light = self.function.is_none();
        walk.arguments = self.arguments.iter().map(|argument| argument.clone().unbind()).collect();
        if let Some(receiver) = self.receiver {
            walk.root(py, Load::Fixed(Held::weakly(receiver), Some("self".into())))?;
        }
        if let Some(function) = self.function {
            walk.root(py, Load::Fixed(Held::Strong(function.clone().unbind()), None))?;
        }
        (0..self.arguments.len()).try_for_each(|index| walk.root(py, Load::Argument(index)))?;
        self.objects.iter().try_for_each(|object| walk.root_weakly(object))?;
        walk.settle(py)?;
        Ok(walk)
    }
}

/// Follows the Python code that this thread runs, from its creation until [`Watch::finish`].
pub struct Watch {
    recorder: Rc<Recorder>,
    listening: Option<Listening>,
}

impl Watch {
    pub fn start(roots: &Roots<'_, '_>) -> PyResult<Watch> {
        let recorder = Rc::new(Recorder {
            walk: Cell::new(Some(unheard(|| roots.start())?)),
            is_for_jit: roots.function.is_some(),
            base: outside::current_frame(roots.py),
            ..Recorder::default()
        });
        let listening = Some(Listening::start(roots.py, &Broadcast)?);
        RECORDERS.with_borrow_mut(|recorders| recorders.push(recorder.clone()));
        // A root may be a clock.
        recorder.update(|_| Ok(()));
        Ok(Watch { recorder, listening })
    }

    fn stop(&mut self) {
        if self.listening.take().is_some()
            && RECORDERS.with_borrow_mut(|all| all.pop().is_some() && all.is_empty())
        {
            outside::stop_profiling();
        }
    }

    /// Gives the enclosing trace, if there is one, the reads of a cached trace that it replays.
    pub fn adopt(function: &Bound<'_, PyAny>, id: u64, guards: &Guards) {
        let Some(recorder) = innermost_jit() else { return };
        if !recorder.adopted.borrow_mut().insert(id) {
            return;
        }
        let pinned = guards.steps.iter().filter_map(|step| match &step.test {
            Test::Pinned(node) => Some(node.clone()),
            _ => None,
        });
        scope::forced(&pinned.collect::<Vec<_>>());
        unheard(|| {
            recorder.update(|walk| {
                walk.rerun(function.py(), &guards.ran)?;
                function.cast().map_or(Ok(()), |function| walk.run(function))
            })
        });
    }

    /// Ends a trace that needs no guards, or that raised. An enclosing one depends on what it read all the same.
    pub fn abandon(mut self, py: Python<'_>) {
        self.stop();
        if let (Ok(walk), Some(outer)) = (self.recorder.take(), innermost_jit()) {
            unheard(|| outer.update(|outer| outer.rerun(py, &walk.ran)));
        }
    }

    /// Ends the trace. `forced` holds the arrays whose values it used, and `captures` those that its program takes.
    pub fn finish(
        mut self,
        roots: &Roots<'_, '_>,
        forced: &FxHashMap<usize, Expr>,
        captures: &[Expr],
    ) -> PyResult<Watched> {
        self.stop();
        let (py, recorder, mut walk) = (roots.py, &self.recorder, self.recorder.take()?);
        unheard(|| {
            walk.note_draws(py);
            // Reflection reaches objects that no code has asked for.
            let advanced = walk.advanced(py, walk.reflection != Reflection::Anything);
            let (mut guards, arrays) = seal(py, &mut walk, forced)?;
            let rebound =
                pin_rebound(roots, &mut guards, &arrays, captures)?.map(|step| (step, Changed::Input));
            let failed = guards.first_failure(py, roots.arguments)?.map(|step| (step, Changed::Value));
            let change = match advanced.or(rebound).or(failed) {
                Some((step, kind)) => Some(Change { name: guards.label(py, step)?, kind }),
                None => None,
            };
            let all =
                || guards.ran.iter().filter_map(|ran| Some((&ran.code, Reads::of(ran.code.bind(py)).ok()?)));
            let has_entropy = all().any(|(_, reads)| reads.draws_entropy);
            let is_discarded = has_entropy && all().any(|(_, reads)| reads.discards_entropy);
            let drawn = match walk.drawn {
                // The module-level functions of `random` and `numpy.random` are methods of a global generator.
                Some(step) if guards.label(py, step)? == "self" => {
                    Some(format!("`{}`", guards.label(py, guards.steps[step].parent)?))
                }
                Some(step) => Some(format!("`{}`", guards.label(py, step)?.trim_end_matches(".__self__"))),
                None => (has_entropy && !is_discarded).then(|| "an unseeded generator".into()),
            };
            let reads = recorder.reads.take();
            let users = all().filter(|(_, reads)| reads.origin == Origin::User).map(|(code, _)| code);
            let outside = if reads.is_empty() { None } else { Read::reaching(py, &reads, users.collect())? };
            let is_doubtful = is_discarded || recorder.made_unseeded.get() || recorder.is_blind.get();
            Ok(Watched { guards, arrays, change, drawn, outside, is_doubtful })
        })
    }
}

impl Drop for Watch {
    fn drop(&mut self) {
        self.stop();
    }
}

/// For the id of each captured node, the step that fetches it, and the node.
type ArraysByNode = FxHashMap<usize, (usize, Expr)>;

/// Takes the guards and the arrays out of a finished walk.
fn seal(
    py: Python<'_>,
    walk: &mut Explorer,
    forced: &FxHashMap<usize, Expr>,
) -> PyResult<(Guards, ArraysByNode)> {
    walk.open_caches(py)?;
    let arrays = std::mem::take(&mut walk.by_node);
    for (step, node) in forced.keys().filter_map(|id| arrays.get(id)) {
        walk.steps[*step].test = Test::Pinned(node.clone());
        // Another library can write to it, so the same array may not have the same values.
        if let Some(shared) = node.data().and_then(|data| data.host).filter(Tensor::is_shared) {
            walk.require(*step, Test::Imports(shared.copy().map_err(Raised::from)?));
        }
    }
    let (steps, ran) = (std::mem::take(&mut walk.steps), std::mem::take(&mut walk.ran));
    let mut distinct = Vec::new();
    if ran.iter().any(|ran| Reads::of(ran.code.bind(py)).is_ok_and(|reads| reads.compares_identity)) {
        distinct.extend(
            (0..steps.len()).filter(|&step| matches!(steps[step].test, Test::HasClass(_) | Test::Array(_))),
        );
    }
    let names =
        Names { hashes: walk.uses.keys().copied().collect(), all: walk.reflection == Reflection::Anything };
    Ok((Guards { steps, names, distinct, ran }, arrays))
}

/// Pins the captured arrays that the trace itself rebound, and gives the step of one. A guard on the type alone
/// would take that change for the user's.
fn pin_rebound(
    roots: &Roots<'_, '_>,
    guards: &mut Guards,
    arrays: &ArraysByNode,
    captures: &[Expr],
) -> PyResult<Option<usize>> {
    let (mut fetched, mut rebound) = (Vec::new(), None);
    if captures.is_empty() {
        return Ok(None);
    }
    for step in &guards.steps {
        fetched.push(step.load.fetch(
            roots.py,
            fetched.get(step.parent).and_then(Option::as_ref),
            roots.arguments,
        )?);
    }
    for (step, old) in captures.iter().filter_map(|node| arrays.get(&node.id())) {
        // A traced value that was stored there is a leak, which its next use reports.
        if let Some(new) = fetched[*step].as_ref().and_then(node_of)
            && new.id() != old.id()
            && new.ensure_alive().is_ok()
        {
            guards.steps[*step].test = Test::Pinned(old.clone());
            rebound = Some(*step);
        }
    }
    Ok(rebound)
}
