//! A kernel's bindings and parameters as data, from which a backend writes their declarations.

use std::fmt::Write;

/// What a kernel takes.
#[derive(Clone, Copy, Debug)]
#[non_exhaustive]
pub struct Signature {
    /// Its parameters. Their name is the kernel's.
    pub parameters: Struct,
    /// The buffers that it only reads. The first is `run`.
    pub reads: &'static [&'static str],
    /// The buffers that it writes, and may read.
    pub writes: &'static [&'static str],
}

impl Signature {
    /// The buffers in the order of a launch.
    pub fn bindings(&self) -> impl Iterator<Item = &'static str> + use<> {
        self.reads.iter().chain(self.writes).copied()
    }
}

/// Parameters that belong together. All are words, so C pads nothing.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct Struct {
    /// The name of the type.
    pub name: &'static str,
    /// The names and kinds of its fields.
    pub fields: &'static [(&'static str, Kind)],
}

/// The type of a parameter.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Kind {
    /// An unsigned word.
    U32,
    /// A float.
    F32,
    /// A struct.
    Struct(Struct),
    /// So many of a struct.
    Array(Struct, usize),
}

impl Struct {
    /// Appends the structs within this one and then itself, unless they are there already.
    pub fn collect(self, structs: &mut Vec<Self>) {
        for (_, kind) in self.fields {
            if let Kind::Struct(inner) | Kind::Array(inner, _) = kind {
                inner.collect(structs);
            }
        }
        if !structs.contains(&self) {
            structs.push(self);
        }
    }

    /// Its `typedef`, and those of the structs within it, for CUDA, HIP or OpenCL C.
    pub fn declare_in_c(self) -> String {
        let (mut structs, mut text) = (Vec::new(), String::new());
        self.collect(&mut structs);
        for Self { name, fields } in structs {
            let field = |&(field, kind): &(&str, Kind)| match kind {
                Kind::U32 => format!("unsigned int {field}; "),
                Kind::F32 => format!("float {field}; "),
                Kind::Struct(inner) => format!("{} {field}; ", inner.name),
                Kind::Array(inner, len) => format!("{} {field}[{len}]; ", inner.name),
            };
            let fields: String = fields.iter().map(field).collect();
            let _ =
                writeln!(text, "#ifndef HAS_{name}\n#define HAS_{name}\ntypedef struct {{ {fields}}} {name};\n#endif");
        }
        text
    }
}

pub(crate) trait Parameter {
    const KIND: Kind;
    fn append_to(&self, words: &mut Vec<u32>);
}

impl Parameter for usize {
    const KIND: Kind = Kind::U32;

    /// Plans keep every count and offset within a word, and `usize::MAX` becomes [`super::ABSENT`].
    fn append_to(&self, words: &mut Vec<u32>) {
        words.push(*self as u32);
    }
}

impl Parameter for f32 {
    const KIND: Kind = Kind::F32;

    fn append_to(&self, words: &mut Vec<u32>) {
        words.push(self.to_bits());
    }
}

impl<T: Parameter, const LEN: usize> Parameter for [T; LEN] {
    const KIND: Kind = match T::KIND {
        Kind::Struct(inner) => Kind::Array(inner, LEN),
        _ => panic!("only structs come in arrays"),
    };

    fn append_to(&self, words: &mut Vec<u32>) {
        self.iter().for_each(|item| item.append_to(words));
    }
}

/// Declares structs of parameters. One that lists bindings is a kernel's, and documents it.
macro_rules! parameters {
    ($(
        $(#[$doc:meta])*
        $name:ident $(($($read:ident),* => $($write:ident),*))? { $($(#[$field_doc:meta])* $field:ident: $ty:ty,)* }
    )*) => {$(
        $(#[$doc])*
        $(#[doc = concat!(
            "\n\nReads `run`", $(", `", stringify!($read), "`",)* ". Writes", $(" `", stringify!($write), "`",)* "."
        )])?
        #[derive(Clone, Copy, Debug, Default)]
        #[non_exhaustive]
        pub struct $name { $($(#[$field_doc])* pub $field: $ty,)* }

        impl $name {
            const STRUCT: $crate::kernel::Struct = $crate::kernel::Struct {
                name: stringify!($name),
                fields: &[$((stringify!($field), <$ty as $crate::kernel::Parameter>::KIND)),*],
            };
            $(pub(super) const SIGNATURE: $crate::kernel::Signature = $crate::kernel::Signature {
                parameters: Self::STRUCT,
                reads: &["run", $(stringify!($read)),*],
                writes: &[$(stringify!($write)),*],
            };)?
        }

        impl $crate::kernel::Parameter for $name {
            const KIND: $crate::kernel::Kind = $crate::kernel::Kind::Struct(Self::STRUCT);

            fn append_to(&self, words: &mut Vec<u32>) {
                $($crate::kernel::Parameter::append_to(&self.$field, words);)*
            }
        }
    )*};
}
pub(super) use parameters;
