//! A translated graph with its compiled models, and one run of it.

mod feeds;
mod mask;
mod shapes;

use std::sync::Arc;

use tensor_ir::backend::Frame;
use tensor_ir::{Dim, Error, ErrorKind, Result};

use self::feeds::Host;
use self::mask::Attended;
pub(crate) use self::shapes::Shapes;
use self::shapes::Sizes;
use crate::compiler::Compiler;
use crate::ffi::{Mapping, Model, View};
use crate::ir::Element;
use crate::store::Store;
use crate::translate::plan::{Feed, Plan};

pub(crate) struct Program {
    plan: Plan,
    models: Models,
}

struct Models {
    shapes: Shapes,
    /// The one that ran last is last.
    kept: Vec<Compiled>,
    weights: Arc<Mapping>,
    /// Where the plan's literals are among the weights.
    literals: u64,
    _store: Arc<Store>,
}

struct Compiled {
    declared: Vec<[Option<usize>; 2]>,
    model: Model,
    has_run: bool,
}

impl Program {
    /// The model for one token is compiled now, so that a device that can't take it says so at load.
    pub(crate) fn new(compiler: &Compiler, shapes: Shapes, mut plan: Plan, store: Arc<Store>) -> Result<Self> {
        let bytes = plan.ir.take_literals();
        let literals = store.reserve(bytes.len())?;
        store.write(literals, &bytes)?;
        let mut models = Models { shapes, kept: Vec::new(), weights: Arc::new(store.map()?), literals, _store: store };
        if plan.ir.has_results() {
            let fewest = |dim| if let Dim::Fixed(rows) = dim { rows } else { 1 };
            models.choose(compiler, &plan, &Sizes::new(&plan, shapes, &fewest, &vec![&[][..]; plan.reaches.len()]))?;
        }
        Ok(Self { plan, models })
    }

    pub(crate) fn run(&mut self, compiler: &Compiler, frame: &mut Frame<'_>) -> Result<()> {
        let Self { plan, models } = self;
        if !plan.ir.has_results() {
            return Ok(());
        }
        let (host, rows) = (Host(frame), |dim| frame.rows(dim));
        plan.writes.iter().try_for_each(|write| host.check_slots(write))?;
        let attended = plan.reaches.iter().map(|reach| Attended::new(reach, host)).collect::<Result<Vec<_>>>()?;
        let pages: Vec<&[usize]> = attended.iter().map(|attended| &attended.pages[..]).collect();
        let sizes = Sizes::new(plan, models.shapes, &rows, &pages);
        for parameter in &plan.parameters {
            if let Feed::Window { reach, pool, plane } = &parameter.feed {
                drop(pool.pool()?.planes[*plane].with_room(sizes.windows[*reach].0.end)?);
            }
        }
        let shapes = plan.parameters.iter().map(|parameter| parameter.shape.map(|extent| sizes.of(extent)));
        let shapes: Vec<[usize; 2]> = shapes.collect();
        let fed = shapes.iter().enumerate().map(|(place, &shape)| host.feed(plan, place, shape, &attended, &sizes));
        let fed = fed.collect::<Result<Vec<_>>>()?;
        let views = plan.parameters.iter().zip(&shapes).zip(&fed);
        let views: Vec<View<'_>> = views
            .map(|((parameter, shape), fed)| View { element: parameter.element, shape, bytes: fed.bytes() })
            .collect();

        let lens = plan.writes.iter().flat_map(|write| write.cols.map(|cols| cols * host.words(&write.slots).len()));
        let mut stored: Vec<Vec<f32>> = lens.map(|len| vec![0.0; len]).collect();
        let weights = Arc::clone(&models.weights);
        let compiled = models.choose(compiler, plan, &sizes)?;
        compiled.model.infer(&views, |index, result| {
            let target: &mut [f32] =
                index.checked_sub(plan.outputs).map_or_else(|| frame.output(index), |index| &mut stored[index]);
            let short = || Error::new(ErrorKind::Failed, "OpenVINO gave too few results");
            target.copy_from_slice(result.get(..target.len()).ok_or_else(short)?);
            // A pool can't take a NaN, which no mask would cancel.
            let fault = match compiler.floats {
                Element::F16 => "the model overflows F16; use a device that computes in F32, with precision=f32",
                _ if index >= plan.outputs => "the model's keys or values are no numbers; its file may be damaged",
                _ => return Ok(()),
            };
            if target.iter().any(|value| value.is_nan()) { Err(Error::new(ErrorKind::Failed, fault)) } else { Ok(()) }
        })?;
        // The CPU device copies each matrix when it first multiplies by it.
        if !std::mem::replace(&mut compiled.has_run, true) {
            weights.release();
        }
        drop(fed);

        for (write, rows) in plan.writes.iter().zip(stored.chunks_mut(2)) {
            for (pool, rows) in write.pools.iter().zip(rows) {
                pool.pool()?.store(write.kv_heads, Host(frame).words(&write.slots), rows)?;
            }
        }
        Ok(())
    }
}

impl Models {
    fn choose(&mut self, compiler: &Compiler, plan: &Plan, sizes: &Sizes<'_>) -> Result<&mut Compiled> {
        let declared = sizes.declared();
        let compiled = match self.kept.iter().position(|kept| kept.declared == declared) {
            Some(index) => self.kept.remove(index),
            None => {
                if self.kept.len() == self.shapes.most_models() {
                    self.kept.remove(0);
                }
                let model = compiler.compile(&plan.ir.xml(&declared, self.literals), &self.weights)?;
                Compiled { declared, model, has_run: false }
            }
        };
        Ok(self.kept.push_mut(compiled))
    }
}
