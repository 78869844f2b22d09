//! One run of a node: its tensors, and the session's threads.
//!
//! onnxruntime may put an output in the memory of an input, and a caller who binds buffers may overlap them in
//! any way. So addresses are compared before any slice is made, and no byte is ever both `&` and `&mut`.

use std::cell::Cell;
use std::ffi::c_void;
use std::marker::PhantomData;
use std::ptr::{self, NonNull};
use std::slice;

use ort_sys::{OrtKernelContext, OrtValue};
use smallvec::SmallVec;

use super::{Api, data_type};
use crate::ir::Inplace;
use crate::tensor::{DataType, Shape, Tensor, TensorInfo};
use crate::{Context, Result, ensure, error};

/// One of onnxruntime's tensors. Whoever makes it keeps the tensor alive for as long as it is used.
pub(super) struct Foreign {
    value: *mut OrtValue,
    info: TensorInfo,
    /// Empty for strings. The address of an empty tensor is aligned for every type.
    bytes: *mut [u8],
}

/// No bytes, at an address that suits every type.
const NOTHING: *mut [u8] = ptr::slice_from_raw_parts_mut(NonNull::<u128>::dangling().as_ptr().cast(), 0);

impl Foreign {
    /// # Safety
    /// `value` is a tensor in host memory that outlives the result.
    #[inline]
    pub(super) unsafe fn new(api: Api, value: *mut OrtValue) -> Result<Self> {
        let (mut code, mut dims, mut rank, mut data) = (0_i32, ptr::null(), 0, ptr::null());
        // SAFETY: the value is alive, and owns the `rank` dimensions that it shows.
        let shape: Shape = unsafe {
            ort!(
                api,
                GetTensorElementTypeAndShapeDataReference(
                    value,
                    (&raw mut code).cast(),
                    &mut dims,
                    &mut rank
                )
            )?;
            ort!(api, GetTensorData(value, &mut data))?;
            (0..rank).map(|axis| *dims.add(axis) as usize).collect()
        };
        let info = TensorInfo::new(data_type(code)?, shape);
        let len = if info.dtype() == DataType::String { 0 } else { info.bytes()? };
        let bytes =
            if len == 0 { NOTHING } else { ptr::slice_from_raw_parts_mut(data.cast_mut().cast(), len) };
        Ok(Self { value, info, bytes })
    }

    pub(super) fn copy(&self, api: Api) -> Result<Tensor> {
        if self.info.dtype() != DataType::String {
            // SAFETY: the tensor is alive, and no output is lent while `self` is borrowed for a copy.
            return Tensor::from_bytes(self.info.clone(), unsafe { &*self.bytes });
        }
        let string = |index| {
            let mut len = 0;
            // SAFETY: the index is within the tensor, and the buffer is as long as its string.
            unsafe {
                ort!(api, GetStringTensorElementLength(self.value, index, &mut len))?;
                let mut text = vec![0_u8; len];
                ort!(api, GetStringTensorElement(self.value, len, index, text.as_mut_ptr().cast()))?;
                Ok(crate::format::onnx::text(&text))
            }
        };
        Tensor::from_strings(self.info.shape(), (0..self.info.len()).map(string).collect::<Result<_>>()?)
    }

    fn is_aligned(&self) -> bool {
        self.bytes.addr().is_multiple_of(self.info.dtype().alignment())
    }

    fn overlaps(&self, other: &Self) -> bool {
        let (one, other) = (self.bytes, other.bytes);
        one.addr().max(other.addr()) < (one.addr() + one.len()).min(other.addr() + other.len())
    }
}

/// The tensors of a running node.
pub(in crate::onnxruntime) struct Call<'a> {
    api: Api,
    context: *mut OrtKernelContext,
    inputs: SmallVec<[Option<Foreign>; 4]>,
    run: PhantomData<&'a mut ()>,
}

/// The memory of a node's tensors, aligned for their types. An absent tensor has no bytes.
pub(in crate::onnxruntime) struct Memory<'a> {
    pub inputs: SmallVec<[&'a [u8]; 8]>,
    pub outputs: SmallVec<[&'a mut [u8]; 4]>,
    /// For each input, whether it is the memory of its inplace output. If so, it has no bytes in `inputs`.
    pub under_output: SmallVec<[bool; 8]>,
}

thread_local! {
    /// The run that this thread is in, if any.
    static RUNNING: Cell<Option<(Api, *mut OrtKernelContext)>> = const { Cell::new(None) };
}

impl Call<'_> {
    /// # Safety
    /// `context` is that of a run on the CPU, which lasts until this returns.
    pub(super) unsafe fn with(
        api: Api,
        context: *mut OrtKernelContext,
        run: impl FnOnce(&mut Call<'_>) -> Result<()>,
    ) -> Result<()> {
        let (mut call, mut count) = (Call { api, context, inputs: SmallVec::new(), run: PhantomData }, 0);
        // SAFETY: the context is alive, and holds its inputs, of which an absent one is null.
        unsafe {
            ort!(api, KernelContext_GetInputCount(context, &mut count))?;
            for index in 0..count {
                let mut value = ptr::null();
                ort!(api, KernelContext_GetInput(context, index, &mut value))?;
                let input = (!value.is_null()).then(|| Foreign::new(api, value.cast_mut()));
                call.inputs.push(input.transpose().at(|| format!("input {index}"))?);
            }
        }
        let outer = RUNNING.replace(Some((api, context)));
        let result = crate::error::guard(|| run(&mut call));
        RUNNING.set(outer);
        result
    }

    pub fn infos(&self) -> impl Iterator<Item = Option<&TensorInfo>> {
        self.inputs.iter().map(|input| Some(&input.as_ref()?.info))
    }

    /// A copy of an input.
    pub fn copy(&self, index: usize) -> Result<Option<Tensor>> {
        self.inputs[index].as_ref().map(|input| input.copy(self.api)).transpose()
    }

    /// Whether an input of this tensor's type and shape has its values too.
    pub fn holds(&self, index: usize, tensor: &Tensor) -> bool {
        self.inputs[index].as_ref().is_some_and(|input| match tensor.dtype() {
            DataType::String => input.copy(self.api).is_ok_and(|copy| copy == *tensor),
            // SAFETY: the input is alive, and outputs are written only through `&mut self`.
            _ => (unsafe { &*input.bytes }) == tensor.bytes(),
        })
    }

    #[inline]
    fn allocate(&mut self, index: usize, info: &TensorInfo) -> Result<Foreign> {
        let dims: SmallVec<[i64; 8]> = info.shape().iter().map(|&dim| dim as i64).collect();
        let mut value = ptr::null_mut();
        // SAFETY: the context is alive, and holds the output until the run ends.
        let output = unsafe {
            ort!(
                self.api,
                KernelContext_GetOutput(self.context, index, dims.as_ptr(), dims.len(), &mut value)
            )?;
            ensure!(!value.is_null(), Graph: "the node has no output {index}");
            Foreign::new(self.api, value)?
        };
        if (output.info.dtype(), output.info.shape()) != (info.dtype(), info.shape()) {
            let error = error!(Type: "output {index} is {info:?}, but onnxruntime expects {:?}", output.info);
            return Err(error.with_help("declare its type in the model, and the ranks of the node's inputs"));
        }
        ensure!(output.is_aligned(), "the buffer of output {index} is not aligned for {}", info.dtype());
        Ok(output)
    }

    /// Allocates outputs, and lends `run` their memory and that of the inputs. An input is copied only if it is
    /// misaligned, or overlaps an output other than as an `inplace` pair.
    pub fn lend(
        &mut self,
        infos: &[Option<TensorInfo>],
        inplace: &[Inplace],
        run: impl FnOnce(Memory<'_>) -> Result<()>,
    ) -> Result<()> {
        let mut outputs = SmallVec::<[Option<Foreign>; 2]>::new();
        for (index, info) in infos.iter().enumerate() {
            let output = info.as_ref().map(|info| self.allocate(index, info)).transpose()?;
            let clashes = |output: &Foreign| outputs.iter().flatten().any(|other| other.overlaps(output));
            ensure!(!output.as_ref().is_some_and(clashes), "the buffer of output {index} overlaps another's");
            outputs.push(output);
        }
        let (mut copies, mut under_output) = (Vec::new(), SmallVec::new());
        let mut inputs = SmallVec::<[&[u8]; 8]>::new();
        for (index, input) in self.inputs.iter().enumerate() {
            let is_pair = |input: &Foreign, pair: &Inplace| {
                let output =
                    outputs.get(pair.output).and_then(Option::as_ref).filter(|_| pair.input == index);
                output.is_some_and(|output| ptr::eq(output.bytes, input.bytes) && !input.bytes.is_empty())
            };
            let is_under =
                input.as_ref().is_some_and(|input| inplace.iter().any(|pair| is_pair(input, pair)));
            let mut bytes = NOTHING;
            if let Some(input) = input.as_ref().filter(|_| !is_under) {
                if input.is_aligned() && !outputs.iter().flatten().any(|output| output.overlaps(input)) {
                    bytes = input.bytes;
                } else {
                    copies.push((index, input.copy(self.api)?));
                }
            }
            // SAFETY: the input lasts for the run, and no output overlaps it.
            inputs.push(unsafe { &*bytes });
            under_output.push(is_under);
        }
        copies.iter().for_each(|(index, copy)| inputs[*index] = copy.bytes());
        // SAFETY: each output lasts for the run, and overlaps no other output and nothing in `inputs`. The
        // slices cannot outlive `run`, and `self` is borrowed until then.
        let lend = |output: &Option<Foreign>| unsafe { &mut *output.as_ref().map_or(NOTHING, |it| it.bytes) };
        run(Memory { inputs, outputs: outputs.iter().map(lend).collect(), under_output })
    }

    /// Allocates an output, and copies a tensor into it.
    pub fn write(&mut self, index: usize, tensor: &Tensor) -> Result<()> {
        let output = self.allocate(index, tensor.info())?;
        // SAFETY: the output has the tensor's type and shape, and none of onnxruntime's memory is borrowed.
        unsafe {
            (*output.bytes).copy_from_slice(tensor.bytes());
            for (at, text) in tensor.strings().into_iter().flatten().enumerate() {
                let mut room = ptr::null_mut();
                ort!(self.api, GetResizedStringTensorElementBuffer(output.value, at, text.len(), &mut room))?;
                slice::from_raw_parts_mut(room.cast(), text.len()).copy_from_slice(text.as_bytes());
            }
        }
        Ok(())
    }
}

/// Calls `job` with numbers below `shares`, on the threads of the session that this thread is running.
pub(in crate::onnxruntime) fn share_among_threads(shares: usize, job: &(dyn Fn(usize) + Sync)) {
    type Task<'a> = &'a (dyn Fn(usize) + Sync);
    unsafe extern "C" fn perform(task: *mut c_void, share: usize) {
        // SAFETY: it is `job`, which outlives the loop.
        (unsafe { *task.cast::<Task<'_>>() })(share);
    }
    let Some((api, context)) = RUNNING.get() else { return job(0) };
    // SAFETY: `RUNNING` holds a context only while it is alive, and the loop returns once every task has.
    let looped = unsafe {
        ort!(api, KernelContext_ParallelFor(context, perform, shares, 0, (&raw const job).cast_mut().cast()))
    };
    looped.unwrap_or_else(|error| panic!("{error}"));
}
