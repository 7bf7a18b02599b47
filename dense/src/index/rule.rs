//! Index arithmetic that is written once and runs on either device.

use smallvec::SmallVec;

use super::{Indices, Ints};
use crate::cuda::Launch;
use crate::{Array, Device, Result};

/// A function of a position and of the listed variables, for a primitive such as [`Indices::map`].
///
/// ```text
/// Indices::map(len, Below(size), rule!([rows, columns, width], |entry| {
///     let row = rows.at(entry);
///     if row == NONE { 0 } else { row * width + columns.at(entry) }
/// }))
/// ```
///
/// It runs on a GPU if one of its lists is at home there. The host compiles it as a closure, and a
/// GPU compiles its text as C++. So it may hold only what reads the same in both: `let` at the top,
/// `if` with a plain `else`, arithmetic on `usize`, comparisons, `&&`, `||`, `!`, `min`, `NONE`, the
/// methods `at`, `search`, `find` and `segment_of` of [`Ints`], and those of [`Keys`].
#[macro_export]
macro_rules! rule {
    ([$($operand:ident),*], |$at:ident| { $(let $name:ident = $value:expr;)* $result:expr }) => {{
        #[allow(unused_imports)]
        use {::std::cmp::min, $crate::RuleOperand as _};
        #[allow(dead_code)]
        const NONE: usize = $crate::Indices::NONE;
        $crate::Rule::new(
            concat!("u64 ", stringify!($at), $(", auto ", stringify!($operand)),*),
            concat!(
                $("auto ", stringify!($name), " = ", stringify!($value), "; ",)*
                "return ", stringify!($result), ";"
            ),
            &[$($operand.argument()),*],
            || {
                $(let $operand = $operand.on_host();)*
                #[inline(always)]
                move |$at: usize| {
                    $(let $name = $value;)*
                    $result
                }
            },
        )
    }};
    ([$($operand:ident),*], |$at:ident| $result:expr) => {
        $crate::rule!([$($operand),*], |$at| { $result })
    };
}

/// What [`rule!`] gives. `B` makes the closure, which reads lists on the host.
pub struct Rule<'a, B> {
    pub(crate) code: Code<'a>,
    pub(crate) bind: B,
}

/// A rule as a GPU sees it.
pub(crate) struct Code<'a> {
    parameters: &'static str,
    body: &'static str,
    arguments: SmallVec<[Argument<'a>; 6]>,
    pub(crate) device: Device,
}

/// A variable of a rule.
#[derive(Clone, Copy)]
pub enum Argument<'a> {
    /// A size or a position.
    Number(usize),
    /// One list.
    List(&'a Indices),
    /// Lists of one length.
    Keys(&'a [Indices]),
}

impl<'a> Argument<'a> {
    fn lists(self) -> &'a [Indices] {
        match self {
            Self::Number(_) => &[],
            Self::List(list) => std::slice::from_ref(list),
            Self::Keys(lists) => lists,
        }
    }
}

impl<'a, B> Rule<'a, B> {
    #[doc(hidden)]
    pub fn new(
        parameters: &'static str,
        body: &'static str,
        arguments: &[Argument<'a>],
        bind: B,
    ) -> Self {
        let device = Indices::home_of(arguments.iter().flat_map(|argument| argument.lists()));
        Self { code: Code { parameters, body, arguments: arguments.into(), device }, bind }
    }

    /// The rule, to run on `device` unless its lists already call for a GPU.
    #[must_use]
    pub fn near(mut self, device: Device) -> Self {
        if self.code.device == Device::Cpu {
            self.code.device = device;
        }
        self
    }
}

impl Code<'_> {
    /// The lists of the arguments, on the GPU.
    pub(super) fn arrays(&self) -> Result<Vec<Array>> {
        let lists = self.arguments.iter().flat_map(|argument| argument.lists());
        lists.map(|list| list.on(self.device)).collect()
    }

    /// Adds the function of a position as an argument. It reads nothing beyond the `arrays`.
    pub(super) fn add_to<'a>(&self, launch: Launch<'a>, arrays: &'a [Array]) -> Launch<'a> {
        let mut arrays = arrays.iter();
        let mut list = |launch: Launch<'a>| launch.list(arrays.next().expect("one for each list"));
        let add = |launch: Launch<'a>, argument: &Argument<'_>| match *argument {
            Argument::Number(number) => launch.call("(u64)", |cast| cast.int(number)),
            Argument::List(_) => list(launch),
            Argument::Keys(keys) => {
                launch.group("lists::Keys", |all| keys.iter().fold(all, |all, _| list(all)))
            }
        };
        launch.call("lists::bind", |call| self.arguments.iter().fold(call.code(self.lambda()), add))
    }

    fn lambda(&self) -> String {
        // The only braces are those of `if` and `else`.
        let swaps = [("if ", "(("), ("} else {", ") : ("), ("{", ") ? ("), ("}", "))")];
        let body = self.body.split_whitespace().collect::<Vec<_>>().join(" ");
        let body = swaps.into_iter().fold(body, |body, (rust, cpp)| body.replace(rust, cpp));
        format!("[]({}) -> u64 {{ using lists::min, lists::NONE; {body} }}", self.parameters)
    }
}

/// What a rule may list: a number, a list, the bounds of segments, or a slice of lists.
pub trait RuleOperand {
    /// What the closure sees.
    type OnHost<'a>
    where
        Self: 'a;

    /// For a GPU.
    fn argument(&self) -> Argument<'_>;

    /// For the host.
    fn on_host(&self) -> Self::OnHost<'_>;
}

macro_rules! operand {
    ($type:ty => $view:ty, |$own:ident| $argument:expr, $on_host:expr) => {
        impl RuleOperand for $type {
            type OnHost<'a> = $view;

            #[inline]
            fn argument(&$own) -> Argument<'_> {
                $argument
            }

            #[inline]
            fn on_host(&$own) -> Self::OnHost<'_> {
                $on_host
            }
        }
    };
}

operand!(usize => usize, |self| Argument::Number(*self), *self);
operand!(Indices => Ints<'a>, |self| Argument::List(self), self.ints());
operand!([Indices] => Keys<'a>, |self| Argument::Keys(self), Keys(self.iter().map(Indices::ints).collect()));

/// Entries with an element in each of several lists, of which the first counts most.
pub struct Keys<'a>(Vec<Ints<'a>>);

impl Keys<'_> {
    #[inline(always)]
    fn compare(&self, entry: usize, other: &Self, its: usize) -> std::cmp::Ordering {
        let mut orders = self.0.iter().zip(&other.0).map(|(a, b)| a.at(entry).cmp(&b.at(its)));
        orders.find(|order| order.is_ne()).unwrap_or(std::cmp::Ordering::Equal)
    }

    /// Whether `entry` is the first, or comes strictly after the one before it.
    #[inline(always)]
    pub fn rises(&self, entry: usize) -> bool {
        entry == 0 || self.compare(entry - 1, self, entry).is_lt()
    }

    /// Which of these `len` rising entries equals entry `query` of `wanted`, or `NONE`.
    #[inline]
    pub fn find(&self, len: usize, wanted: &Self, query: usize) -> usize {
        super::list::bisect(0..len, |entry| self.compare(entry, wanted, query))
    }
}
