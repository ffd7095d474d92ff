//! Puts the uops of each section in order.
//!
//! Each register's worth of columns is a stream of uops that needs little from the others. One stream at a time
//! takes the fewest registers, but waits for each result. So a few are under way, and a later one fills a gap only
//! while those before it would wait.

use std::collections::VecDeque;

use super::opcodes as op;
use super::uop::{Builder, Class, Form, Section, Uid, Uop};

/// The sections, in the order in which they run.
pub const ENTRY: usize = 0;
pub const ROW_START: usize = 1;
pub const WHOLE: usize = 2;
pub const TAIL: usize = 3;
pub const ROW_END: usize = 4;
pub const EXIT: usize = 5;

/// The cycles of a chain that the processor overlaps with its neighbours, in whatever order they come.
const SHORT_CHAIN: usize = 64;

/// How streams take turns.
#[derive(Clone, Copy)]
pub struct Pace {
    /// The most streams that are under way.
    pub streams: usize,
    /// How many other uops should come between an operation on floats and a use of its result.
    pub distance: usize,
}

impl Pace {
    /// The pace for AVX2 code of which one copy is these uops, in so many streams. With 16 registers, every stream
    /// more costs spills, so it takes only as many as the processor cannot overlap by itself.
    pub fn for_avx2(uops: &[Uop], body: &[Uid], halves: usize) -> Pace {
        match longest_chain(uops, body) {
            chain if chain * halves < body.len() => Pace { streams: 2, distance: 10 },
            ..SHORT_CHAIN => Pace { streams: 3, distance: 4 },
            _ => Pace { streams: 6, distance: 10 },
        }
    }
}

/// About the cycles of the longest chain among these uops.
pub fn longest_chain(uops: &[Uop], body: &[Uid]) -> usize {
    let mut ends = vec![0; uops.len()];
    for &id in body {
        ends[id] =
            uops[id].inputs.iter().map(|&input| ends[input]).max().unwrap_or(0) + distance(&uops[id], 4);
    }
    ends.into_iter().max().unwrap_or(0)
}

/// The live uops of each section.
pub fn sections(builder: &Builder, straight: bool, pace: Pace) -> [Vec<Uid>; 6] {
    let mut live = vec![false; builder.uops.len()];
    builder.roots.iter().for_each(|&root| live[root] = true);
    for (id, uop) in builder.uops.iter().enumerate().rev() {
        if live[id] {
            uop.inputs.iter().for_each(|&input| live[input] = true);
        }
    }
    let mut sections = <[Vec<Uid>; 6]>::default();
    for (id, uop) in builder.uops.iter().enumerate().filter(|(id, _)| live[*id]) {
        let section = match uop.section {
            Section::Entry => ENTRY,
            Section::RowStart => ROW_START,
            Section::Copy(_) => WHOLE,
            Section::Tail(_) => TAIL,
            Section::RowEnd => ROW_END,
            Section::Exit => EXIT,
        };
        sections[section].push(id);
    }
    for section in [WHOLE, TAIL] {
        sections[section] = interleaved(builder, &sections[section], pace);
    }
    if straight {
        sections[WHOLE] =
            [ROW_START, WHOLE, ROW_END].map(|section| std::mem::take(&mut sections[section])).concat();
    }
    sections
}

/// How far a use of this uop should come after it, if that is `unit` for an operation on floats.
fn distance(uop: &Uop, unit: usize) -> usize {
    match uop.form {
        Form::Load(..) | Form::Read | Form::Remaining => 0,
        Form::Vector(op, _) if [op::DIV, op::SQRT].as_flattened().contains(&op) => 3 * unit,
        Form::Gather(..) => 3 * unit,
        Form::Element(..) | Form::Vector(op::BLEND_BY_BITS, _) => 1,
        Form::Vector(op, _) if [op::ADD, op::SUB, op::MUL, op::ROUND].as_flattened().contains(&op) => unit,
        Form::Fma(_) => unit,
        _ => unit.div_ceil(2),
    }
}

/// Merges the streams of these ascending uops.
fn interleaved(builder: &Builder, ids: &[Uid], pace: Pace) -> Vec<Uid> {
    let uops = &builder.uops;
    // When each result is there. Those of other sections always are.
    let (mut due, mut stream_of) = (vec![Some(0); uops.len()], vec![0; uops.len()]);
    let mut streams = Vec::<VecDeque<Uid>>::new();
    for &id in ids {
        let own = 2 * uops[id].section.copy() + builder.half_of[id];
        // What joins several streams belongs to the last, so that the first never waits for another.
        stream_of[id] = uops[id].inputs.iter().fold(own, |stream, &input| stream.max(stream_of[input]));
        streams.resize(streams.len().max(stream_of[id] + 1), VecDeque::new());
        streams[stream_of[id]].push_back(id);
        due[id] = None;
    }
    streams.retain(|stream| !stream.is_empty());
    let (mut order, mut now) = (Vec::with_capacity(ids.len()), 0);
    while !streams.is_empty() {
        let start = |index: usize| {
            let id = streams[index][0];
            // In place, a store must follow the loads of its columns.
            let overtakes = uops[id].class() == Class::Effect
                && streams[..index]
                    .iter()
                    .any(|other| other[0] < id && uops[other[0]].section == uops[id].section);
            let time = uops[id].inputs.iter().try_fold(now, |time, &input| Some(time.max(due[input]?)));
            time.filter(|_| !overtakes).map(|time| (time, index))
        };
        let (time, index) =
            (0..pace.streams.min(streams.len())).filter_map(start).min().expect("the first can go on");
        let id = streams[index].pop_front().expect("no stream is empty");
        let distance = distance(&uops[id], pace.distance);
        (due[id], now) = (Some(time + distance), time + usize::from(distance > 0));
        order.push(id);
        if streams[index].is_empty() {
            streams.remove(index);
        }
    }
    order
}

/// The most vectors, and the most masks, that a section's own results keep alive at once.
pub fn pressure(uops: &[Uop], section: &[Uid]) -> [usize; 2] {
    let (mut own, mut live) = (vec![false; uops.len()], vec![false; uops.len()]);
    let is_temporary =
        |uop: &Uop| uop.class() != Class::Effect && !matches!(uop.form, Form::Read | Form::Remaining);
    section.iter().for_each(|&id| own[id] = is_temporary(&uops[id]));
    let (mut now, mut most) = ([0; 2], [0; 2]);
    for &id in section.iter().rev() {
        if live[id] {
            now[uops[id].class() as usize] -= 1;
        }
        for &input in
            uops[id].inputs.iter().filter(|&&input| own[input] && !std::mem::replace(&mut live[input], true))
        {
            now[uops[input].class() as usize] += 1;
        }
        most = [0, 1].map(|class| most[class].max(now[class]));
    }
    most
}
