//! Makes the state that ops prepare from weights, and lets it take a weight's place where it can.
//!
//! A weight is to be in memory once. So one that a plan also reads in another way is not packed, and nor is one so
//! large that the moment with both forms would be the peak. Such an op packs a block at a time as it runs.

use std::any::Any;
use std::sync::{Arc, LazyLock, OnceLock};

use rustc_hash::FxHashMap;

use crate::error::guard;
use crate::ir::{Operator, Signature};
use crate::kernel::{Frame, Pool, Prepared, Sink, Source};
use crate::tensor::{DataType, Layout, PackedForm, Pages, Tensor, TensorInfo, scatter_strided};
use crate::transform::{Memo, Operand, Remembered};
use crate::watch::Watch;
use crate::{Context, Limits, Result, error};

/// The weights that are being packed at one time may take this share of all a plan's, or else this many bytes.
const IN_PROGRESS: (usize, usize) = (8, 16 << 20);
/// The same for all the packed copies of weights that stay because they are read in several ways.
const SECOND_COPIES: (usize, usize) = (32, 8 << 20);

/// An error comes with the step that it belongs to.
type Outcome<T> = Result<T, (usize, crate::Error)>;

/// It is filled when a plan first needs it.
pub(super) type Slot = Remembered<OnceLock<Arc<Preparation>>>;

/// All sessions share it, so those of one loaded model share their packed weights.
static PREPARATIONS: LazyLock<Memo<OnceLock<Arc<Preparation>>>> = LazyLock::new(Memo::default);

/// What an op has made of a weight.
pub(crate) struct Preparation {
    request: Request,
    pub(super) state: Option<Box<dyn Prepared>>,
    /// The bytes of the weight, if this has taken its place.
    replaced_bytes: OnceLock<usize>,
}

/// An op, and how it sees a weight.
#[derive(Clone)]
pub(crate) struct Request {
    pub op: Operator,
    pub signature: Signature,
    pub dtype: DataType,
    pub layout: Layout,
}

impl Preparation {
    /// Runs the op's hook. `tensor` is in memory.
    pub(crate) fn new(request: Request, tensor: &Tensor) -> Result<Self> {
        let Request { op, signature, dtype, layout } = &request;
        let (size, span, pool) = (dtype.size().unwrap_or(0), layout.span(), Pool::serial());
        let rebased = layout.shifted(-(span.start as isize));
        let mut frame = Frame::new(&signature.types, &signature.dims, 0, &pool);
        frame.inputs.resize(op.definition().prepared_from.unwrap_or(0), None);
        frame.inputs.push(Some(Source {
            dtype: *dtype,
            layout: &rebased,
            owner: Some((tensor, span.start * size)),
            bytes: &tensor.try_bytes()?[span.start * size..span.end * size],
        }));
        let state = guard(|| op.prepare(&mut frame))?;
        drop(frame);
        Ok(Self { request, state, replaced_bytes: OnceLock::new() })
    }

    /// Whether the kernel is given the state in place of the weight's elements.
    pub(crate) fn stands_in(&self) -> bool {
        self.state.is_some() && self.request.op.definition().restores
    }

    /// The memory that it takes beyond that of a weight that it has replaced.
    pub(super) fn extra_bytes(&self) -> usize {
        let bytes = self.state.as_ref().map_or(0, |state| state.bytes());
        bytes.saturating_sub(self.replaced_bytes.get().copied().unwrap_or(0))
    }
}

impl PackedForm for Preparation {
    fn restore(&self, into: &mut [u8]) -> Result<()> {
        let Request { op, signature, dtype, layout } = &self.request;
        let write = |bytes: &mut [u8]| {
            let pool = Pool::serial();
            let mut frame = Frame::new(&signature.types, &signature.dims, 1, &pool);
            frame.sinks.push(Some(Sink::planned(*dtype, layout.shape(), bytes)));
            frame.prepared = self.state.as_deref();
            guard(|| op.restore(&mut frame)).at(|| format!("restoring a weight of {}", op.definition().name))
        };
        if layout.is_contiguous() {
            return write(into);
        }
        let mut seen = Tensor::zeros(TensorInfo::new(*dtype, layout.shape()))?;
        write(seen.bytes_mut()?)?;
        scatter_strided(into, layout, seen.bytes(), dtype.size().unwrap_or(0));
        Ok(())
    }
}

impl Request {
    /// The state may be generic over types that the weight does not show.
    fn is_like(&self, other: &Self) -> bool {
        std::ptr::eq(self.op.definition(), other.op.definition())
            && (&self.signature.types, self.dtype, &self.layout)
                == (&other.signature.types, other.dtype, &other.layout)
            && self.op.attributes() == other.op.attributes()
    }

    fn bytes(&self) -> usize {
        self.layout.len().saturating_mul(self.dtype.size().unwrap_or(0))
    }
}

/// One state that a plan could use.
struct Job {
    slot: Arc<Slot>,
    request: Request,
    tensor: Tensor,
    /// The first step that asked for it.
    step: usize,
}

/// Collects how the steps of a plan read its constants, and then prepares what is worth it.
#[derive(Default)]
pub(super) struct Preparer {
    jobs: Vec<Job>,
    by_slot: FxHashMap<u64, usize>,
    /// In how many ways each weight is read, by its address, and its bytes. All plain readings are one way.
    readings: FxHashMap<u64, Readings>,
}

#[derive(Default)]
struct Readings {
    jobs: usize,
    is_read_plain: bool,
    bytes: usize,
}

impl Preparer {
    fn readings(&mut self, tensor: &Tensor) -> &mut Readings {
        let (address, bytes) = tensor.whole_identity();
        self.readings.entry(address).or_insert(Readings { bytes, ..Readings::default() })
    }

    pub(super) fn note_plain(&mut self, tensor: &Tensor) {
        self.readings(tensor).is_read_plain = true;
    }

    /// Returns the number under which [`run`](Self::run) will give the result.
    pub(super) fn ask(&mut self, step: usize, request: Request, tensor: &Tensor) -> usize {
        if !request.op.definition().restores {
            self.note_plain(tensor);
        }
        let types: Vec<_> = request.signature.types.iter().map(|&dtype| dtype as u8).collect();
        let operands = vec![
            Operand::Tensor(tensor.clone(), Some(request.layout.clone())),
            Operand::Tensor(Tensor::vector(types), None),
        ];
        let slot = PREPARATIONS.get(&request.op, operands);
        if let Some(&job) = self.by_slot.get(&slot.id) {
            return job;
        }
        self.readings(tensor).jobs += 1;
        self.by_slot.insert(slot.id, self.jobs.len());
        self.jobs.push(Job { slot, request, tensor: tensor.clone(), step });
        self.jobs.len() - 1
    }

    /// The slot of each job, which is filled, unless the state is not to be used. The states take at most `room`
    /// beyond the weights that they replace.
    pub(super) fn run(self, room: usize, pool: &Pool) -> Outcome<Vec<Option<Arc<Slot>>>> {
        if self.jobs.is_empty() {
            return Ok(Vec::new());
        }
        let total = self.readings.values().map(|readings| readings.bytes).fold(0, usize::saturating_add);
        let allowances = [IN_PROGRESS, SECOND_COPIES].map(|(share, least)| least.max(total / share));
        // Spare pages are on top of those in use, which a budget has no room for.
        let spare = if room == usize::MAX { allowances[0] / 2 } else { 0 };
        Pages::recycling(spare, || self.run_batches(room, allowances, pool))
    }

    fn run_batches(
        &self,
        mut room: usize,
        [most_in_progress, mut copies_left]: [usize; 2],
        pool: &Pool,
    ) -> Outcome<Vec<Option<Arc<Slot>>>> {
        let mut kept = vec![None; self.jobs.len()];
        let mut waiting = self.jobs.iter().enumerate().peekable();
        while waiting.peek().is_some() {
            let (mut batch, mut batch_bytes) = (Vec::new(), 0_usize);
            while let Some(&(index, job)) = waiting.peek() {
                // The size of a state is known only once it is made; that of the weight is the best guess.
                let bytes = if job.find_made() { 0 } else { job.request.bytes() };
                if !batch.is_empty() && batch_bytes.saturating_add(bytes) > most_in_progress.min(room) {
                    break;
                }
                waiting.next();
                let is_sole = self.is_sole(job);
                if job.tensor.is_weight() && job.request.op.definition().restores {
                    match (is_sole, copies_left.checked_sub(bytes)) {
                        (true, _) if bytes <= most_in_progress => {}
                        (false, Some(left)) => copies_left = left,
                        _ => continue,
                    }
                }
                if bytes <= room {
                    batch_bytes += bytes;
                    batch.push((index, job, is_sole));
                }
            }
            make_all(&batch, pool)?;
            for (index, job, _) in batch {
                let Some(made) = job.slot.value.get() else { continue };
                if let Some(left) = room.checked_sub(made.extra_bytes()) {
                    room = left;
                    kept[index] = Some(job.slot.clone());
                }
            }
        }
        Ok(kept)
    }

    /// Whether a job's state has all of its weight, which the plan reads in no other way.
    fn is_sole(&self, Job { request, tensor, .. }: &Job) -> bool {
        let readings = &self.readings[&tensor.whole_identity().0];
        readings.jobs == 1
            && !readings.is_read_plain
            && request.bytes() == readings.bytes
            && !request.layout.has_repeats()
    }
}

/// Each thread takes a weight at a time.
fn make_all(batch: &[(usize, &Job, bool)], pool: &Pool) -> Outcome<()> {
    let (failure, limits) = (OnceLock::new(), Limits::current());
    let first_step = batch.first().map_or(0, |(_, job, _)| job.step);
    let ran = guard(|| {
        pool.for_each(batch.iter(), |&(_, job, is_sole)| {
            if let Err(error) = Watch::current().check().and_then(|()| limits.scope(|| job.make(is_sole))) {
                let _ = failure.set((job.step, error));
            }
        });
        Ok(())
    });
    failure.into_inner().map_or(ran.map_err(|error| (first_step, error)), Err)
}

impl Job {
    /// Whether the state exists. One that has replaced its weight lives on when no plan has it.
    fn find_made(&self) -> bool {
        let form = self.tensor.packed_form().map(|form| form as Arc<dyn Any + Send + Sync>);
        let held = form.and_then(|form| form.downcast::<Preparation>().ok());
        if let Some(held) = held.filter(|held| held.request.is_like(&self.request)) {
            let _ = self.slot.value.set(held);
        }
        self.slot.value.get().is_some()
    }

    fn make(&self, is_sole: bool) -> Result<()> {
        if self.slot.value.get().is_some() {
            return Ok(());
        }
        let made = Arc::new(Preparation::new(self.request.clone(), &self.tensor.in_memory()?)?);
        // Another session may have made it meanwhile.
        let made = self.slot.value.get_or_init(|| made);
        if is_sole && made.stands_in() && self.tensor.replace_by(made.clone()) {
            made.replaced_bytes
                .set(self.request.bytes())
                .map_err(|_| error!(Internal: "a weight was replaced twice"))?;
        }
        Ok(())
    }
}
