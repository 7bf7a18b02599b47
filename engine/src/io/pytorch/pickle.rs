//! A pickle as a table of what it describes. Nothing is imported or called.
//!
//! Objects refer to each other by their place in the table, so one that is shared, circular or deeply
//! nested costs no more than its bytes.

use std::collections::HashMap;
use std::ops::Index;

use repugnant_pickle::ops::PickleOp;
use repugnant_pickle::parsers::parse_op;
use rushlight_dense::memory::try_reserve;
use rushlight_dense::{bail, error};

use crate::io::try_collect;
use crate::{Error, Result, Scalar};

/// An object's place in the table.
pub(super) type Id = usize;

pub(super) enum Object<'a> {
    /// `None`, bytes, or an integer of more than 64 bits.
    Other,
    Number(Scalar),
    Text(&'a str),
    /// A module, and a class or function in it.
    Global(&'a str, &'a str),
    /// A list, a tuple or a set.
    List(Vec<Id>),
    /// Keys and values in turn.
    Dict(Vec<Id>),
    /// What Python would get from a callable and a list of arguments.
    Call(Id, Id),
    /// A reference to data outside the pickle.
    Persistent(Id),
}

pub(super) struct Pickle<'a> {
    pub objects: Vec<Object<'a>>,
    pub root: Id,
}

impl<'a> Pickle<'a> {
    /// Takes a pickle off the start of `bytes`.
    pub fn take(bytes: &mut &'a [u8]) -> Result<Self> {
        let mut machine = Machine::default();
        loop {
            let (rest, op) = parse_op::<()>(bytes).map_err(|_| malformed())?;
            *bytes = rest;
            if op == PickleOp::STOP {
                return Ok(Self { root: machine.pop()?, objects: machine.objects });
            }
            machine.step(op)?;
        }
    }

    pub fn list(&self, id: Id) -> Result<&[Id]> {
        if let Object::List(items) = &self[id] { Ok(items) } else { Err(malformed()) }
    }

    pub fn text(&self, id: Id) -> Result<&'a str> {
        if let Object::Text(text) = self[id] { Ok(text) } else { Err(malformed()) }
    }

    pub fn size(&self, id: Id) -> Result<usize> {
        match self[id] {
            Object::Number(Scalar::Int(size)) if size >= 0 => Ok(size as usize),
            _ => bail!(Format, "a size, stride or offset is not a whole number from 0"),
        }
    }

    pub fn global(&self, id: Id) -> Result<(&'a str, &'a str)> {
        if let Object::Global(module, name) = self[id] {
            Ok((module, name))
        } else {
            Err(malformed())
        }
    }

    /// The callable's module and name, and its arguments.
    pub fn call(&self, id: Id) -> Result<((&'a str, &'a str), &[Id])> {
        let Object::Call(callable, arguments) = self[id] else { return Err(malformed()) };
        Ok((self.global(callable)?, self.list(arguments)?))
    }
}

impl<'a> Index<Id> for Pickle<'a> {
    type Output = Object<'a>;

    fn index(&self, id: Id) -> &Object<'a> {
        &self.objects[id]
    }
}

pub(super) fn malformed() -> Error {
    error!(Format, "is cut short, or is not laid out as `torch.save` does it")
}

#[derive(Default)]
struct Machine<'a> {
    objects: Vec<Object<'a>>,
    stack: Vec<Id>,
    /// The height of the stack at each open mark.
    marks: Vec<usize>,
    memo: HashMap<usize, Id>,
}

impl<'a> Machine<'a> {
    fn step(&mut self, op: PickleOp<'a>) -> Result<()> {
        use Object::{Call, Dict, Global, List, Number, Other, Persistent, Text};
        use PickleOp::*;
        let object = match op {
            PROTO(_) | FRAME(_) => return Ok(()),
            MARK => return push(&mut self.marks, self.stack.len()),
            BINPUT(key) => return self.remember(key.into()),
            LONG_BINPUT(key) => return self.remember(key as usize),
            MEMOIZE => return self.remember(self.memo.len()),
            BINGET(key) => return self.recall(key.into()),
            LONG_BINGET(key) => return self.recall(key as usize),
            // `BUILD` sets an object's attributes, such as a state dict's version numbers.
            POP | BUILD => return self.pop().map(drop),
            APPEND => return self.extend(Some(1)),
            SETITEM => return self.extend(Some(2)),
            APPENDS | SETITEMS | ADDITEMS => return self.extend(None),

            NONE | LONG4(_) | BINBYTES(_) | SHORT_BINBYTES(_) | BINBYTES8(_) | BYTEARRAY8(_) => {
                Other
            }
            NEWTRUE | NEWFALSE => Number((op == NEWTRUE).into()),
            BININT1(number) => Number(Scalar::Int(number.into())),
            BININT2(number) => Number(Scalar::Int(number.into())),
            BININT(number) => Number(Scalar::Int(number.into())),
            LONG1(bytes) if bytes.len() > 8 => Other,
            LONG1(bytes) => {
                let mut all = [if bytes.last() >= Some(&0x80) { 0xff } else { 0 }; 8];
                all[..bytes.len()].copy_from_slice(bytes);
                Number(i64::from_le_bytes(all).into())
            }
            // The format is big-endian here, which the parser overlooks.
            BINFLOAT(number) => Number(f64::from_be_bytes(number.to_le_bytes()).into()),
            BINUNICODE(text) | SHORT_BINUNICODE(text) | BINUNICODE8(text) => Text(text),
            // Python 2's strings.
            BINSTRING(bytes) | SHORT_BINSTRING(bytes) => str::from_utf8(bytes).map_or(Other, Text),
            GLOBAL(module, name) => Global(module, name),
            STACK_GLOBAL => match self.pop_array()?.map(|id| &self.objects[id]) {
                [Text(module), Text(name)] => Global(module, name),
                _ => return Err(malformed()),
            },
            EMPTY_DICT => Dict(vec![]),
            EMPTY_LIST | EMPTY_TUPLE | EMPTY_SET => List(vec![]),
            TUPLE1 => List(self.pop_items(Some(1))?),
            TUPLE2 => List(self.pop_items(Some(2))?),
            TUPLE3 => List(self.pop_items(Some(3))?),
            TUPLE | FROZENSET => List(self.pop_items(None)?),
            BINPERSID => Persistent(self.pop()?),
            NEWOBJ_EX => self.pop_array().map(|[class, arguments, _]| Call(class, arguments))?,
            REDUCE | NEWOBJ => {
                let [callable, arguments] = self.pop_array()?;
                match (&self.objects[callable], &self.objects[arguments]) {
                    (Global("collections", "OrderedDict"), List(none)) if none.is_empty() => {
                        Dict(vec![])
                    }
                    (Global("collections", "defaultdict"), _) => Dict(vec![]),
                    _ => Call(callable, arguments),
                }
            }
            _ => {
                let op = format!("{op:?}");
                let op = op.split('(').next().unwrap_or_default();
                bail!(Format, "has the pickle instruction {op}, which `torch.save` has no need of")
            }
        };
        push(&mut self.stack, self.objects.len())?;
        push(&mut self.objects, object)
    }

    fn remember(&mut self, key: usize) -> Result<()> {
        let top = *self.stack.last().ok_or_else(malformed)?;
        self.memo.try_reserve(1).map_err(|_| error!(OutOfMemory, "out of memory"))?;
        self.memo.insert(key, top);
        Ok(())
    }

    fn recall(&mut self, key: usize) -> Result<()> {
        push(&mut self.stack, *self.memo.get(&key).ok_or_else(malformed)?)
    }

    fn pop(&mut self) -> Result<Id> {
        self.stack.pop().ok_or_else(malformed)
    }

    fn pop_array<const N: usize>(&mut self) -> Result<[Id; N]> {
        Ok(self.pop_items(Some(N))?.try_into().expect("N items"))
    }

    /// So many items, or all since the last mark.
    fn pop_items(&mut self, count: Option<usize>) -> Result<Vec<Id>> {
        let height = self.stack.len();
        let start = count.map_or_else(|| self.marks.pop(), |count| height.checked_sub(count));
        try_collect(
            self.stack.drain(start.filter(|&start| start <= height).ok_or_else(malformed)?..),
        )
    }

    /// Moves items into the container under them.
    fn extend(&mut self, count: Option<usize>) -> Result<()> {
        let items = self.pop_items(count)?;
        match &mut self.objects[*self.stack.last().ok_or_else(malformed)?] {
            Object::Dict(_) if items.len() % 2 != 0 => Err(malformed()),
            Object::List(all) | Object::Dict(all) => {
                items.into_iter().try_for_each(|id| push(all, id))
            }
            // A container of an unknown class, which is refused if it is asked for.
            Object::Call(..) => Ok(()),
            _ => Err(malformed()),
        }
    }
}

fn push<T>(list: &mut Vec<T>, item: T) -> Result<()> {
    try_reserve(list, 1).map(|()| list.push(item))
}
