//! Attributes as 32-bit words.

pub(crate) trait Word: Sized {
    fn to_word(self) -> u32;
    fn from_word(word: u32) -> Option<Self>;
}

impl Word for usize {
    /// A graph accepts no count beyond a word.
    fn to_word(self) -> u32 {
        self as u32
    }

    fn from_word(word: u32) -> Option<Self> {
        Some(word as usize)
    }
}

impl Word for f32 {
    fn to_word(self) -> u32 {
        self.to_bits()
    }

    fn from_word(word: u32) -> Option<Self> {
        Some(f32::from_bits(word))
    }
}

impl Word for bool {
    fn to_word(self) -> u32 {
        self.into()
    }

    fn from_word(word: u32) -> Option<Self> {
        (word < 2).then_some(word == 1)
    }
}

/// Declares enums whose discriminants are their words.
macro_rules! word_enums {
    ($($(#[$doc:meta])* $name:ident { $($(#[$variant_doc:meta])* $variant:ident = $word:literal,)* })*) => {$(
        $(#[$doc])*
        #[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
        #[non_exhaustive]
        pub enum $name { $($(#[$variant_doc])* $variant = $word,)* }

        impl $crate::abi::word::Word for $name {
            fn to_word(self) -> u32 {
                self as u32
            }

            fn from_word(word: u32) -> Option<Self> {
                match word {
                    $($word => Some(Self::$variant),)*
                    _ => None,
                }
            }
        }
    )*};
}
pub(crate) use word_enums;
