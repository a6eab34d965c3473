//! Ids that are out of range. Each must fail its run as invalid input, and leave the device usable.

use tensor_ir::{DType, Op, PAGE_TOKENS, Result, Value, op};

use super::Suite;
use super::paging::{Heads, Paging, Reach};
use super::recurrent::{self, STATE_ROWS};
use crate::script::{Script, Step};

pub(super) fn add(suite: &mut Suite<'_>) {
    let mut case = |name: &str, count: usize, build: &dyn Fn(&mut Script, Value) -> Result<Value>| {
        suite.case(format!("bad-ids/{name}"), |script| bad_id(script, count, build));
    };
    for dtype in [DType::F32, DType::Q8_0] {
        case(&format!("gather/{dtype}"), 17, &|script, ids| {
            let table = script.weight(dtype, 17, 32)?;
            script.add(Op::Gather, &[table, ids])
        });
        case(&format!("expert-matmul/{dtype}"), 3, &|script, ids| {
            let operands = [script.floats(32, 1.0)?, script.weight(dtype, 3 * 5, 32)?, ids];
            script.add(op::ExpertMatMul::new(3), &operands)
        });
    }
    case("mix-experts", 3, &|script, ids| {
        let operands = [script.floats(8, 1.0)?, script.floats(3, 1.0)?, ids];
        script.add(op::MixExperts::new(true), &operands)
    });
    case("conv", STATE_ROWS, &|script, ids| {
        let x = script.floats(8, 1.0)?;
        recurrent::causal_conv(script, x, 4, ids)
    });
    case("delta-net", STATE_ROWS, &|script, ids| {
        let op = op::DeltaNet::new(1, 1);
        let operands = recurrent::delta_net_inputs(script, op, 16, 16)?;
        recurrent::delta_net(script, op, operands, ids)
    });
    suite.case("bad-ids/gather/rows-of-this-run", rows_of_this_run);
    suite.case("bad-ids/attention", attention);
}

/// Just past the end, far past it, and what is negative as an I32.
fn beyond(count: usize) -> [u32; 3] {
    [count as u32, i32::MAX as u32, u32::MAX]
}

fn bad_id(script: &mut Script, count: usize, build: &dyn Fn(&mut Script, Value) -> Result<Value>) -> Result<()> {
    let ids = script.ids(1, count)?;
    let result = build(script, ids)?;
    for bad in beyond(count) {
        for values in [&[bad][..], &[0, 1, 2, 0, 1, bad, 2, 0, 1]] {
            let run = script.unrelated(values.len()).with(ids, values);
            script.steps.push(Step::Refuse(run));
        }
        script.run_each(&[1]);
    }
    script.graph.output(result)
}

/// A computed table has only the rows of this run, however many it was compiled for.
fn rows_of_this_run(script: &mut Script) -> Result<()> {
    let (table, ids) = (script.floats(8, 1.0)?, script.ids(1, 1)?);
    script.check(Op::Gather, &[table, ids])?;
    let run = script.unrelated(3).with(ids, &[0_u32, 3, 1]);
    script.steps.push(Step::Refuse(run));
    script.run_each(&[1]);
    Ok(())
}

fn attention(script: &mut Script) -> Result<()> {
    let mut paging = Paging::new(script, &[2 * PAGE_TOKENS])?;
    let qkv = [script.floats(32, 1.0)?, script.floats(16, 1.0)?, script.floats(16, 1.0)?];
    let result = paging.attend(script, Heads::new(2, 1, 16), qkv, None)?;

    // The run lists one page, of the two that it could.
    let mut faults = vec![(paging.spans, vec![0, 0, 0]), (paging.spans, vec![0, 2, 1])];
    faults.extend(beyond(paging.pool_pages * PAGE_TOKENS).map(|slot| (paging.slots, vec![slot])));
    faults.extend(beyond(paging.pool_pages).map(|page| (paging.pages, vec![page])));
    faults.extend(beyond(1).map(|list| (paging.spans, vec![list, 0, 1])));
    faults.extend(beyond(PAGE_TOKENS + 1).map(|end| (paging.spans, vec![0, 0, end])));
    for (input, words) in faults {
        let run = paging.extend(script.batch(vec![0]), Reach::Causal).with(input, &words);
        script.steps.push(Step::Refuse(run));
        paging.lens[0] = 0;
    }
    let same_slot = paging.extend(script.batch(vec![0; 2]), Reach::Causal).with(paging.slots, &[1_u32, 1]);
    script.steps.push(Step::Refuse(same_slot));
    paging.lens[0] = 0;
    let run = paging.extend(script.batch(vec![0; 3]), Reach::Causal);
    script.run(run);
    script.graph.output(result)
}
