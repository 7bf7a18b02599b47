//! The constructors that PyTorch pickles its tensors with. No others are known.

use std::collections::HashMap;

use rushlight_dense::{bail, ensure, error, shape};

use super::pickle::{Id, Object, Pickle, malformed};
use crate::io::bytes::{self, Stored};
use crate::io::text::quoted;
use crate::io::{MOST_DIMS, NO_DTYPE, compressed, sparse_from_arrays};
use crate::{DType, Device, Error, Result, Tensor};

/// The classes of storages, and the dtypes that have none.
const TYPES: [(&str, Stored); 14] = [
    ("BoolStorage", Stored::Native(DType::Bool)),
    ("ByteStorage", Stored::Native(DType::U8)),
    ("IntStorage", Stored::Native(DType::I32)),
    ("LongStorage", Stored::Native(DType::I64)),
    ("HalfStorage", Stored::Native(DType::F16)),
    ("BFloat16Storage", Stored::Native(DType::BF16)),
    ("FloatStorage", Stored::Native(DType::F32)),
    ("DoubleStorage", Stored::Native(DType::F64)),
    ("CharStorage", Stored::I8),
    ("ShortStorage", Stored::I16),
    ("UntypedStorage", Stored::Native(DType::U8)),
    ("uint16", Stored::U16),
    ("uint32", Stored::U32),
    ("uint64", Stored::U64),
];

/// Gives the bytes of the storage that has a key.
pub(super) type Source<'a> = &'a mut dyn FnMut(&str) -> Result<Vec<u8>>;

pub(super) struct Tensors<'a> {
    pickle: &'a Pickle<'a>,
    source: Source<'a>,
    /// By key and type. Tensors that shared a storage still do.
    storages: HashMap<(&'a str, &'a str), Tensor>,
}

impl<'a> Tensors<'a> {
    pub fn new(pickle: &'a Pickle<'a>, source: Source<'a>) -> Self {
        Self { pickle, source, storages: HashMap::new() }
    }

    /// The tensor that the call `id` would make.
    pub fn rebuild(&mut self, id: Id) -> Result<Tensor> {
        let pickle = self.pickle;
        let mut call = pickle.call(id)?;
        if let (
            ("torch._utils", "_rebuild_parameter" | "_rebuild_parameter_with_state"),
            &[data, ..],
        ) = call
        {
            call = pickle.call(data)?;
        }
        // A tensor with attributes, or of a subclass, whose data may mean something else.
        if let (("torch._tensor", "_rebuild_from_type_v2"), &[callable, class, arguments, _]) = call
        {
            match pickle.global(class)? {
                ("torch", "Tensor") => call = (pickle.global(callable)?, pickle.list(arguments)?),
                subclass => return Err(refused(subclass)),
            }
        }
        match call {
            (("torch._utils", "_rebuild_sparse_tensor"), &[layout, parts]) => {
                self.sparse(layout, parts)
            }
            (callable, arguments) => self.dense(callable, arguments),
        }
    }

    fn sparse(&mut self, layout: Id, parts: Id) -> Result<Tensor> {
        let pickle = self.pickle;
        let (("torch.serialization", "_get_layout"), &[layout]) = pickle.call(layout)? else {
            return Err(malformed());
        };
        let layout = pickle.text(layout)?.trim_start_matches("torch.");
        // COO's last part says whether it is coalesced, which the constructor finds out for itself.
        let count = if layout == "sparse_coo" { 2 } else { 3 };
        let Some((arrays, &[size, ..])) = pickle.list(parts)?.split_at_checked(count) else {
            return Err(malformed());
        };
        let dense =
            |&id: &Id| pickle.call(id).and_then(|(callable, all)| self.dense(callable, all));
        let arrays: Vec<_> = arrays.iter().map(dense).collect::<Result<_>>()?;
        for indices in &arrays[..count - 1] {
            check_repeats(indices.numel()?, indices.array()?.unexpanded().numel())?;
        }
        let size = sizes(pickle, size)?;
        compressed::in_any_order(&arrays, &|arrays| {
            sparse_from_arrays(layout, arrays, size.clone())
        })
    }

    fn dense(&mut self, callable: (&str, &str), arguments: &[Id]) -> Result<Tensor> {
        let (view, dtype, flags) = match (callable, arguments.split_first_chunk()) {
            (("torch._utils", "_rebuild_tensor"), Some((view, []))) => (view, None, &[][..]),
            (("torch._utils", "_rebuild_tensor_v2"), Some((view, [_, _, flags @ ..]))) => {
                (view, None, flags)
            }
            (("torch._utils", "_rebuild_tensor_v3"), Some((view, [_, _, dtype, flags @ ..]))) => {
                (view, Some(*dtype), flags)
            }
            _ => return Err(refused(callable)),
        };
        let (pickle, &[storage, offset, shape, strides]) = (self.pickle, view);
        let (shape, strides) = (sizes(pickle, shape)?, sizes(pickle, strides)?);
        let tensor =
            strided(&self.storage(storage, dtype)?, pickle.size(offset)?, &shape, &strides)?;
        // PyTorch negates some views only when they are read, and lists only the flags that are set.
        match flags.first().map(|&id| &pickle[id]) {
            Some(Object::Dict(flags)) => match flags[..] {
                [] => Ok(tensor),
                [flag, _] if pickle.text(flag)? == "neg" => tensor.neg(),
                _ => bail!(Format, "has flags other than \"neg\", which may change its values"),
            },
            _ => Ok(tensor),
        }
    }

    /// All elements of a storage, as a vector.
    fn storage(&mut self, id: Id, dtype: Option<Id>) -> Result<Tensor> {
        let Object::Persistent(reference) = self.pickle[id] else { return Err(malformed()) };
        let (key, class) = storage_of(self.pickle, reference)?;
        let (name, stored) = element_type(self.pickle, dtype.unwrap_or(class))?;
        if !self.storages.contains_key(&(key, name)) {
            let bytes = (self.source)(key)?;
            let elements = bytes::to_tensor(&bytes, stored, &[bytes.len() / stored.size()])?;
            self.storages.insert((key, name), elements);
        }
        Ok(self.storages[&(key, name)].clone())
    }
}

/// The key and the class in a reference to a storage.
pub(super) fn storage_of<'a>(pickle: &Pickle<'a>, reference: Id) -> Result<(&'a str, Id)> {
    match *pickle.list(reference)? {
        [_, class, key, _device, _len] => Ok((pickle.text(key)?, class)),
        // Early versions could put a view of the storage here.
        [_, class, key, _, _, view] if matches!(pickle[view], Object::Other) => {
            Ok((pickle.text(key)?, class))
        }
        _ => Err(malformed()),
    }
}

pub(super) fn element_type(pickle: &Pickle, id: Id) -> Result<(&'static str, Stored)> {
    let (module, name) = pickle.global(id)?;
    match TYPES.into_iter().find(|(known, _)| *known == name && module.starts_with("torch")) {
        Some(found) => Ok(found),
        None => bail!(Format, "is of type {}, {NO_DTYPE}", quoted(name)),
    }
}

fn sizes(pickle: &Pickle, id: Id) -> Result<Vec<usize>> {
    let list = match pickle.call(id) {
        Ok((("torch", "Size"), &[list])) => pickle.list(list)?,
        _ => pickle.list(id)?,
    };
    ensure!(list.len() <= MOST_DIMS, Format, "has more than {MOST_DIMS} dimensions");
    list.iter().map(|&id| pickle.size(id)).collect()
}

/// PyTorch's `as_strided`. It copies only if the elements are not in row-major order.
fn strided(storage: &Tensor, offset: usize, shape: &[usize], strides: &[usize]) -> Result<Tensor> {
    ensure!(shape.len() == strides.len(), Format, "has shape {shape:?} but strides {strides:?}");
    if shape.contains(&0) {
        return Tensor::zeros(shape, storage.dtype(), Device::Cpu);
    }
    // A dimension that repeats one element is stored once.
    let dims = shape.iter().zip(strides).map(|(&size, &stride)| if stride == 0 { 1 } else { size });
    let (stored, len): (Vec<_>, _) = (dims.collect(), storage.shape()[0]);
    let steps =
        || stored.iter().copied().zip(strides.iter().copied()).filter(|&(size, _)| size > 1);
    let last =
        steps().try_fold(offset, |at, (size, step)| at.checked_add(step.checked_mul(size - 1)?));
    ensure!(
        last.is_some_and(|last| last < len),
        Format,
        "shape {shape:?} with strides {strides:?} from {offset} leaves its storage of {len} elements"
    );
    let count = shape::count(&stored)?;
    let packed =
        steps().rev().try_fold(1, |next, (size, step)| (step == next).then(|| next * size));
    let elements = if packed.is_some() {
        storage.narrow(0, offset, count)?
    } else {
        check_repeats(count, len)?;
        let mut places = Tensor::new([offset as i64], Device::Cpu)?;
        for (size, step) in steps() {
            let along =
                Tensor::arange(0, size as i64, DType::I64, Device::Cpu)?.mul(step as i64)?;
            places = places.unsqueeze(1)?.add(along)?.flatten_all()?;
        }
        storage.index_select(0, &places)?
    };
    elements.reshape(&stored[..])?.expand(shape)
}

/// Strides can make a small file claim any number of elements, which must not all be allocated.
fn check_repeats(count: usize, stored: usize) -> Result<()> {
    const MOST_REPEATS: usize = 1 << 12;
    ensure!(
        count / MOST_REPEATS <= stored,
        Format,
        "is a view that makes {count} elements of {stored}; save its `contiguous()`"
    );
    Ok(())
}

fn refused((module, name): (&str, &str)) -> Error {
    error!(
        Format,
        "needs Python's {}, and only tensors, numbers, text, lists and dicts are read; save a \
         `state_dict()`, or pick a part of the file with `io::load_scope`",
        quoted(&format!("{module}.{name}"))
    )
}
