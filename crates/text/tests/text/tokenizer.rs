use brisq_formats::{Metadata, Strings};
use brisq_text::{EncodeOptions, Error, Tokenizer};
use proptest::prelude::*;

use crate::support::{ROWS, fixture, import, load, seeded, tokenizer, with_controls};

#[test]
fn any_text_round_trips_without_control_tokens() {
    let tokenizers = ["gpt-4o", "llama2", "gemma", "protobuf"].map(tokenizer);
    proptest!(seeded(200), |(text in "([^\u{2581}]| |<s>|<unk>|<0x41>|<\\|end\\|>){0,24}")| {
        for tokenizer in &tokenizers {
            let tokens = tokenizer.encode(&text, EncodeOptions::PLAIN);
            prop_assert!(!tokens.iter().any(|&token| tokenizer.is_control(token)));
            prop_assert_eq!(tokenizer.decode(&tokens), &*text);
        }
    });
}

#[test]
fn long_runs_round_trip() {
    let mut spaces_at_the_end = import(&fixture("gpt-4o")).unwrap();
    spaces_at_the_end.set("tokenizer.ggml.pre", "deepseek-llm");
    for tokenizer in [tokenizer("gpt-4o"), tokenizer("llama2"), load(&spaces_at_the_end)] {
        for unit in ["A", " ", "1", "😀"] {
            let text = unit.repeat(131_072 / unit.len()) + "7";
            assert!(tokenizer.decode(&tokenizer.encode(&text, EncodeOptions::PLAIN)) == text, "{unit:?}");
        }
    }
    assert_eq!(tokenizer("bert").encode(&"a".repeat(131_072), EncodeOptions::PLAIN), [0]);
}

#[test]
fn a_long_text_merges_as_its_parts_do() {
    // No token holds the letter q, so nothing merges across it.
    let part = "Hello  the ing. the\n 中 WORLD theq";
    let tokenizer = tokenizer("gemma");
    assert_eq!(
        tokenizer.encode(&part.repeat(1000), EncodeOptions::PLAIN),
        tokenizer.encode(part, EncodeOptions::PLAIN).repeat(1000)
    );
}

#[test]
fn a_stream_decodes_as_its_bytes_do() {
    let tokenizer = tokenizer("qwen2");
    proptest!(seeded(300), |(tokens in prop::collection::vec(3..480u32, 0..24))| {
        let bytes: Vec<u8> = tokens.iter().flat_map(|&token| tokenizer.token_bytes(token).into_owned()).collect();
        prop_assert_eq!(tokenizer.decode(&tokens), String::from_utf8_lossy(&bytes));
    });
}

#[test]
fn a_character_is_held_back_until_it_is_whole() {
    let tokenizer = tokenizer("llama2");
    let mut decoder = tokenizer.decoder();
    let texts =
        ["<0xE2>", "<0x82>", "<0xAC>", "<0xFF>", "<0xE2>"].map(|byte| decoder.push(tokenizer.token_id(byte).unwrap()));
    assert_eq!(texts, ["", "", "€", "\u{FFFD}", ""]);
    assert_eq!(decoder.finish(), "\u{FFFD}");
}

#[test]
fn the_decoder_has_choices_for_spaces_and_control_tokens() {
    let tokenizer = tokenizer("llama2");
    let tokens = tokenizer.encode("the</s>", EncodeOptions::RAW_PROMPT);
    assert_eq!(tokenizer.decode(&tokens), "the");
    assert_eq!(tokenizer.decoder().continuing().decode(&tokens), " the");
    assert_eq!(tokenizer.decoder().showing_control().decode(&tokens), "<s>the</s>");
    assert_eq!(tokenizer.decoder().showing(["</s>"]).decode(&tokens), "the</s>");
    assert_eq!(tokenizer.decode(&[ROWS as u32 - 1, u32::MAX]), "");
}

#[test]
fn known_spellings_end_a_reply() {
    let endings = |controls: &[&str]| {
        let tokenizer = load(&with_controls("qwen2", controls));
        tokenizer.decoder().showing_control().decode(tokenizer.end_of_generation())
    };
    assert_eq!(endings(&["<|im_start|>", "<|im_end|>"]), "</s><|end|><|im_end|>");
    assert_eq!(endings(&["<|return|>", "<|call|>"]), "</s><|return|><|call|>");
}

#[test]
fn a_pre_tokenizer_is_never_guessed() {
    let mut metadata = import(&fixture("qwen2")).unwrap();
    metadata.remove("tokenizer.ggml.pre");
    assert!(matches!(Tokenizer::from_metadata(&metadata), Err(Error::MissingPreTokenizer)));
    metadata.set("tokenizer.ggml.pre", "novel");
    let message = Tokenizer::from_metadata(&metadata).unwrap_err().to_string();
    assert!(message.contains("\"novel\"") && message.contains("choose one of these"), "{message}");

    metadata.set("tokenizer.ggml.pre", "qwen2");
    let chosen = Tokenizer::from_metadata(&metadata).unwrap();
    assert_eq!(
        chosen.encode("the 4567's", EncodeOptions::PLAIN),
        tokenizer("qwen2").encode("the 4567's", EncodeOptions::PLAIN)
    );
}

#[test]
fn damaged_keys_are_named() {
    type Damage = fn(&mut Metadata);
    let cases: [(&str, Damage); 6] = [
        ("rwkv", |keys| keys.set("tokenizer.ggml.model", "rwkv")),
        ("no tokens", |keys| keys.set("tokenizer.ggml.tokens", Strings::new())),
        ("token_type", |keys| keys.set("tokenizer.ggml.token_type", vec![1i32])),
        ("scores", |keys| keys.set("tokenizer.ggml.scores", vec![0f32])),
        ("bos_token_id", |keys| keys.set("tokenizer.ggml.bos_token_id", ROWS)),
        ("add_bos_token", |keys| keys.set("tokenizer.ggml.add_bos_token", "yes")),
    ];
    for (named, damage) in cases {
        let mut metadata = import(&fixture("protobuf")).unwrap();
        damage(&mut metadata);
        let message = Tokenizer::from_metadata(&metadata).unwrap_err().to_string();
        assert!(message.contains(named), "{message}");
    }
}

#[test]
fn the_slips_of_converters_are_forgiven() {
    let mut metadata = with_controls("gemma", &["<start_of_turn>", "<end_of_turn>"]);
    let mut kinds: Vec<i32> = metadata.require("tokenizer.ggml.token_type").unwrap();
    kinds[ROWS - 2..].fill(1);
    metadata.set("tokenizer.ggml.token_type", kinds);
    metadata.set("tokenizer.ggml.eot_token_id", 32_010_u32);
    metadata.set("tokenizer.ggml.suppress_tokens", vec![-1_i32, 7, 32_010]);
    let tokenizer = load(&metadata);
    assert_eq!(tokenizer.encode("<start_of_turn><end_of_turn>", EncodeOptions::new(false, true)), [510, 511]);
    assert_eq!(tokenizer.suppressed(), [7]);
}

/// Google's files have no key for the space before a text, and may have their markup as ordinary tokens.
#[test]
fn gemma_is_tokenized_as_the_original_whatever_its_file_leaves_out() {
    let mut metadata = crate::support::import(&crate::support::fixture("gemma")).unwrap();
    metadata.set("general.architecture", "gemma3");
    metadata.remove("tokenizer.ggml.add_space_prefix");
    metadata.remove("tokenizer.ggml.metaspace.prepend_scheme");
    let gemma = Tokenizer::from_metadata(&metadata).unwrap();
    let cases: Vec<String> = crate::support::read_fixture("cases.json");
    let original = crate::support::tokenizer("gemma");
    for text in &cases {
        assert_eq!(gemma.encode(text, EncodeOptions::RAW_PROMPT), original.encode(text, EncodeOptions::RAW_PROMPT));
    }

    let spellings = ["<unk>", "<start_of_turn>", "<table>", "<0x0A>", "a", "▁", "<start_of_image>"];
    let mut metadata = brisq_formats::Metadata::new();
    metadata.set("general.architecture", "gemma3");
    metadata.set("tokenizer.ggml.model", "llama");
    metadata.set("tokenizer.ggml.tokens", spellings.into_iter().collect::<brisq_formats::Strings>());
    metadata.set("tokenizer.ggml.scores", vec![0.0_f32; spellings.len()]);
    metadata.set("tokenizer.ggml.token_type", vec![2, 1, 1, 6, 1, 1, 1]);
    let gemma = Tokenizer::from_metadata(&metadata).unwrap();
    let tokens = gemma.encode("<start_of_turn>a<table>a<start_of_image>", EncodeOptions::RAW_PROMPT);
    assert_eq!(tokens, [1, 4, 2, 4, 6]);
}

#[test]
fn a_huge_text_is_read_only_as_far_as_it_is_of_use() {
    for (name, unit) in [("gpt-4o", " "), ("llama2", "<s>"), ("bert", "the tide, ")] {
        let tokenizer = tokenizer(name);
        let encode =
            |bytes: usize| tokenizer.encode_up_to(&unit.repeat(bytes / unit.len()), EncodeOptions::RAW_PROMPT, 100);
        let small = encode(1 << 14);
        let huge = encode(1 << 24);
        assert!(small.is_whole && !huge.is_whole, "{name}");
        assert!((101..=1 << 20).contains(&huge.tokens.len()), "{name}");
        assert_eq!(huge.tokens[..100], small.tokens[..100], "{name}");
    }
}

#[test]
fn a_huge_text_of_few_tokens_is_read_to_its_end() {
    for (name, filler) in [("bert", " "), ("unigram", "🜁")] {
        let tokenizer = tokenizer(name);
        let around = |count: usize| format!("the {} the", filler.repeat(count));
        let encoded = tokenizer.encode_up_to(&around(2_200_000 / filler.len()), EncodeOptions::PLAIN, 100);
        assert!(encoded.is_whole && encoded.tokens == tokenizer.encode(&around(1), EncodeOptions::PLAIN), "{name}");
    }
}
