//! Generates the two loops of a streamed product. Every address is a port's pointer and a constant.

use tenzr_elementwise::{Func, Lane};

use super::allocate::Allocator;
use super::assemble::{Condition, Place, RCX, RDX, RSI, Scalar};
use super::convert::Access;
use super::emit::{advance, advance_by, function, pointers};
use super::fold::{alone, fold_lanes};
use super::lower::{Lowered, Unrolling, payloads};
use super::opcodes as op;
use super::order::{Pace, ROW_END, ROW_START, WHOLE, sections};
use super::tables::Tables;
use super::uop::{Address, Builder, Form, Section, Value};
use super::{Callee, Emitted};
use crate::product::{Point, Sum, SumTile};
use crate::program::{Operand, Step, Varies};

const BODY: Section = Section::Copy(0);

/// How many bytes ahead each stream of the matrix is asked for.
const AHEAD: i32 = 2048;

/// The running sum of the results at one address, and the lanes of it that are used if not all.
struct Total {
    address: Address,
    variable: Value,
    mask: Option<Value>,
}

/// The values of the steps at one point.
fn values(
    b: &mut Builder,
    tile: &SumTile,
    point: &Point,
    mask: Option<Value>,
    payloads: &[bool],
) -> Vec<Value> {
    // What the inner loop does not change is computed before it.
    let section = |port: usize| if tile.strides[port][1] == 0 { Section::RowStart } else { BODY };
    let (mut values, mut tables) = (Vec::with_capacity(tile.steps.len()), Tables::default());
    for (id, &(ref step, lane)) in tile.steps.iter().enumerate() {
        let value = match *step {
            Step::Index { port, step } => {
                let first = b.broadcast(section(port), Address::Slot(port), lane);
                let shifted = b.op_bits(op::INT_ADD, first, i64::from(point.shifts[port]) as u64);
                if step == 0 { shifted } else { b.indices(shifted, step, 0, None) }
            }
            Step::Load { port, offset } => {
                let address = Address::Port { port, scale: 0, offset: offset + point.shifts[port] };
                match tile.strides[port][0] {
                    0 => b.broadcast(section(port), address, lane),
                    _ => b.load(Access { section: section(port), address, mask }, lane, None),
                }
            }
            _ => b.compute(tile.steps, id, &values, payloads),
        };
        // Bytes take so many instructions that the processor would not look far enough ahead by itself.
        if let Step::Load { port, offset } = *step
            && !b.avx2
            && lane.size() == 1
            && !tile.strides[port].contains(&0)
        {
            let offset = (offset + point.shifts[port] + AHEAD) & -64;
            let request = b.push_in(BODY, Form::Prefetch(Address::Port { port, scale: 0, offset }), &[]);
            b.roots.push(request);
        }
        let is_uniform = matches!(*step, Step::Load { port, .. } if tile.strides[port][0] == 0);
        values.push(tables.next(b, tile.steps, payloads, value, is_uniform));
    }
    values
}

fn accumulate(b: &mut Builder, variable: Value, [x, y]: [Value; 2], lane: Lane) {
    let product = lane.is_integer().then(|| b.op(op::INT_MUL, &[x, y]));
    let effects = b.each(variable, |b, half| {
        let (total, number) = (variable.part(half), b.uops.len());
        match product {
            Some(product) => {
                b.push_in(BODY, Form::Accumulate(op::INT_ADD[0], number), &[total, product.part(half)])
            }
            None => {
                let fma = op::FMA[lane.size() / 8];
                let fma = op::Opcode { code: fma.code + 0x20, ..fma };
                b.push_in(BODY, Form::Accumulate(fma, number), &[total, x.part(half), y.part(half)])
            }
        }
    });
    b.roots.extend([effects.part(0), effects.part(1)]);
}

pub fn lower(tile: &SumTile, mut b: Builder) -> Lowered {
    let (payloads, lane) = (payloads(tile.steps), tile.steps[tile.sums[0].factors[0]].1);
    let (zero, across) = (b.constant(0, lane), tile.strides[tile.sums[0].port][0] == 0);
    let mut totals: Vec<Total> = Vec::new();
    for point in &tile.points {
        let mask = point.is_partial.then(|| Value::Mask(b.push_in(Section::Entry, Form::Remaining, &[])));
        let values = values(&mut b, tile, point, mask, &payloads);
        for &Sum { factors, port, offset } in tile.sums {
            let address = Address::Port { port, scale: 0, offset: offset + point.shifts[port] };
            let known = totals.iter().find(|total| total.address == address).map(|total| total.variable);
            let variable = known.unwrap_or_else(|| {
                let variable = b.each(zero, |b, half| {
                    b.push_in(Section::RowStart, Form::Variable(b.uops.len()), &[zero.part(half)])
                });
                totals.push(Total { address, variable, mask });
                variable
            });
            // Lanes past the end may hold anything, and would join the others.
            let factors = factors
                .map(|id| mask.filter(|_| across).map_or(values[id], |mask| b.blend(mask, values[id], zero)));
            accumulate(&mut b, variable, factors, lane);
        }
    }
    let section = Section::RowEnd;
    for Total { address, variable, mask } in totals {
        let (mut sum, access) = (b.read(variable, section), Access { section, address, mask });
        if across {
            let add = |b: &mut Builder, x, y| b.apply(Func::Add, &[x, y], lane);
            if sum.is_double() {
                sum = add(&mut b, alone(sum, 0), alone(sum, 1));
            }
            sum = fold_lanes(&mut b, sum, lane, add);
        }
        let old = if across { b.broadcast(section, address, lane) } else { b.load(access, lane, None) };
        let keep = b.broadcast(section, Address::Port { port: tile.keep, scale: 0, offset: 0 }, lane);
        let begun = b.op(op::AND, &[old, keep]);
        let sum = b.apply(Func::Add, &[begun, sum], lane);
        let effects = match across {
            true => {
                [b.push_in(
                    section,
                    Form::Store(op::STORE_ONE[lane.size() / 8], address, None),
                    &[sum.part(0)],
                ); 2]
            }
            false => b.store(access, lane, sum),
        };
        b.roots.extend(effects);
    }
    let walk = Unrolling { copies: 1, straight: false, known: true, aligned: None, overlaps: false };
    Lowered { sections: sections(&b, false, Pace { streams: 2, distance: 4 }), builder: b, walk }
}

pub fn emit(tile: &SumTile, lowered: &Lowered, callees: &[Callee]) -> Emitted {
    let mut uses = vec![0; tile.strides.len()];
    for (step, _) in tile.steps {
        if let Step::Load { port, .. } | Step::Lookup { port, .. } = *step {
            uses[port] += if tile.strides[port][1] == 0 { 2 } else { 16 };
        }
    }
    tile.sums.iter().for_each(|sum| uses[sum.port] += 1);
    let operand = |port: usize| {
        let rewritten = tile.sums.iter().any(|sum| sum.port == port);
        Operand {
            varies: Varies::ByColumn,
            repeats: false,
            period: 1,
            streams: false,
            fresh: false,
            rewritten,
        }
    };
    let ports: Vec<Operand> = (0..uses.len()).map(operand).collect();
    function(lowered, &ports, callees, pointers(&uses), Some(tile.partial), |a: &mut Allocator| {
        let outer = a.code.here();
        a.section(&lowered.sections[ROW_START]);
        a.code.scalar(Scalar::Move, RCX, Place::Register(RDX));
        let inner = a.code.here();
        a.section(&lowered.sections[WHOLE]);
        for (port, &[_, turn]) in tile.strides.iter().enumerate().filter(|(_, strides)| strides[1] != 0) {
            advance_by(a, port, turn);
        }
        a.code.add(RCX, -1);
        a.code.jump_back(Condition::Greater, inner);
        a.section(&lowered.sections[ROW_END]);
        (0..tile.strides.len()).filter(|&port| port != tile.keep).for_each(|port| advance(a, port));
        a.code.add(RSI, -1);
        a.code.jump_back(Condition::Greater, outer);
    })
}
