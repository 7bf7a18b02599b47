//! From nested dicts and lists to tensors with dotted names.

use rushlight_dense::{bail, ensure};

use super::pickle::{Id, Object, Pickle, malformed};
use super::tensors::{Source, Tensors};
use crate::io::text::quoted;
use crate::io::{Named, UNNAMED, Wanted, try_collect, within};
use crate::{Device, Result, Scalar, Tensor};

const MOST_LEVELS: usize = 64;

/// Names may take this much for each object in the pickle. Only containers that hold each other
/// over and over need more, and their names grow exponentially.
const NAME_BYTES_PER_OBJECT: usize = 4096;

pub(super) fn collect<'a>(
    pickle: &'a Pickle<'a>,
    source: Source<'a>,
    wanted: Wanted,
) -> Result<Named> {
    let (tensors, named) = (Tensors::new(pickle, source), Named::new());
    let budget = pickle.objects.len().max(1000).saturating_mul(NAME_BYTES_PER_OBJECT);
    let mut walk = Walk { pickle, tensors, wanted, named, budget };
    walk.visit(pickle.root, "", 0)?;
    Ok(walk.named)
}

struct Walk<'a, 'w> {
    pickle: &'a Pickle<'a>,
    tensors: Tensors<'a>,
    wanted: Wanted<'w>,
    named: Named,
    budget: usize,
}

impl Walk<'_, '_> {
    fn visit(&mut self, id: Id, name: &str, level: usize) -> Result<()> {
        let pickle = self.pickle;
        self.spend(name.len() + size_of::<(String, Tensor)>())?;
        ensure!(level < MOST_LEVELS, Format, "{} is nested {MOST_LEVELS} deep", quoted(name));
        let is_number = |&id: &Id| matches!(pickle[id], Object::Number(_));
        match &pickle[id] {
            Object::Other | Object::Text(_) | Object::Global(..) => Ok(()),
            Object::Number(_) => self.add(name, |_| numbers(pickle, &[id])?.reshape(())),
            Object::List(items) if !items.is_empty() && items.iter().all(is_number) => {
                self.spend(items.len() * size_of::<f64>())?;
                self.add(name, |_| numbers(pickle, items))
            }
            Object::List(items) => (0..).zip(items).try_for_each(|(place, &item): (usize, _)| {
                self.descend(name, &place.to_string(), item, level)
            }),
            Object::Dict(items) => {
                items.chunks(2).try_for_each(|pair| self.entry(name, pair, level))
            }
            Object::Persistent(_) => {
                self.add(name, |_| bail!(Format, "is a storage, not a tensor"))
            }
            Object::Call(..) => match pickle.call(id) {
                // Python 2 gives an `OrderedDict` its pairs as an argument.
                Ok((("collections", "OrderedDict"), &[pairs])) => {
                    let mut pairs = pickle.list(pairs)?.iter();
                    pairs.try_for_each(|&pair| self.entry(name, pickle.list(pair)?, level))
                }
                Ok((
                    ("torch", "Size")
                    | ("collections", "Counter")
                    | ("builtins" | "__builtin__", "set"),
                    &[contents],
                )) => self.visit(contents, name, level + 1),
                Ok((
                    ("torch", "device")
                    | ("_codecs", "encode")
                    | ("builtins" | "__builtin__", "bytes" | "bytearray"),
                    _,
                )) => Ok(()),
                _ => self.add(name, |tensors| tensors.rebuild(id)),
            },
        }
    }

    fn entry(&mut self, name: &str, pair: &[Id], level: usize) -> Result<()> {
        let (pickle, &[key, value]) = (self.pickle, pair) else { return Err(malformed()) };
        // PyG joins the parts of an edge type like this.
        let mut spelled = Vec::new();
        for &part in pickle.list(key).unwrap_or(&[key]) {
            spelled.push(match pickle[part] {
                Object::Text(text) => text.to_owned(),
                Object::Number(Scalar::Int(number)) => number.to_string(),
                Object::Number(number) => number.to_f64().to_string(),
                _ => "?".into(),
            });
            self.spend(spelled.last().map_or(0, String::len) + size_of::<String>())?;
        }
        self.descend(name, &spelled.join("__"), value, level)
    }

    fn descend(&mut self, name: &str, key: &str, id: Id, level: usize) -> Result<()> {
        let dot = if name.is_empty() { "" } else { "." };
        self.visit(id, &[name, dot, key].concat(), level + 1)
    }

    fn add(&mut self, name: &str, make: impl FnOnce(&mut Tensors) -> Result<Tensor>) -> Result<()> {
        let name = if name.is_empty() { UNNAMED } else { name };
        if (self.wanted)(name) {
            let tensor = within(quoted(name), make(&mut self.tensors))?;
            let is_new = self.named.insert(name.into(), tensor).is_none();
            ensure!(is_new, Format, "two tensors are named {}", quoted(name));
        }
        Ok(())
    }

    fn spend(&mut self, bytes: usize) -> Result<()> {
        ensure!(bytes <= self.budget, Format, "its containers hold each other too many times");
        self.budget -= bytes;
        Ok(())
    }
}

/// Python's numbers as a vector: `F64` if one is a float, else `I64`.
fn numbers(pickle: &Pickle, ids: &[Id]) -> Result<Tensor> {
    let all = || {
        ids.iter()
            .filter_map(|&id| if let Object::Number(it) = pickle[id] { Some(it) } else { None })
    };
    match all().any(|number| matches!(number, Scalar::Float(_))) {
        true => Tensor::from_vec(try_collect(all().map(Scalar::to_f64))?, -1, Device::Cpu),
        false => Tensor::from_vec(try_collect(all().map(Scalar::to_i64))?, -1, Device::Cpu),
    }
}
