//! Files that are changed while a model is loaded. The reply is the same, or there is an error.
//!
//! Windows refuses such changes.
#![cfg(unix)]

use std::fs::{self, File};
use std::io::Write;
use std::ops::ControlFlow;
use std::path::{Path, PathBuf};

use brisq::{
    Adapter, Embedder, ErrorKind, Image, LoadOptions, Message, Model, Projector, Prompt, Request, Speculation,
};
use brisq_formats::{Source, Tensor};
use tempfile::TempDir;

use crate::projectors::{png, projector, write};
use crate::support::{copy_of, fresh_reply, load, of_tokens, options, path, request};

const DAMAGES: [fn(&Path); 2] = [overwrite, truncate];

fn overwrite(path: &Path) {
    let mut file = File::options().write(true).open(path).unwrap();
    let len = file.metadata().unwrap().len();
    file.write_all(&vec![1; len as usize]).unwrap();
}

fn truncate(path: &Path) {
    File::create(path).unwrap();
}

fn copy_of_gguf() -> (TempDir, PathBuf) {
    let folder = tempfile::tempdir().unwrap();
    let file = folder.path().join("model.gguf");
    fs::write(&file, fs::read(path("llama.gguf")).unwrap()).unwrap();
    (folder, file)
}

/// Leaves every matrix in its mapping, as happens to a model that is larger than memory.
fn unpacked(options: &mut LoadOptions) {
    options.backend_options.push(("repack".into(), "false".into()));
}

fn question() -> Request {
    of_tokens(&[&[5, 6, 7, 8]])
}

#[track_caller]
fn assert_names(error: brisq::Error, file: &Path) {
    assert_eq!(error.kind(), ErrorKind::ModelChanged, "{error}");
    assert!(error.to_string().starts_with(&format!("{}: the file was changed", file.display())), "{error}");
}

#[track_caller]
fn assert_fails_for_good(model: &mut Model, request: &Request, file: &Path) {
    for _ in 0..2 {
        assert_names(model.generate(request).unwrap().into_reply().unwrap_err(), file);
    }
}

#[test]
fn a_model_fails_in_the_middle_of_a_reply() {
    for damage in DAMAGES {
        let (_folder, gguf) = copy_of_gguf();
        let folder = copy_of("llama");
        for (model, file) in [(&*gguf, &*gguf), (folder.path(), &folder.path().join("model.safetensors"))] {
            let mut model = Model::load_with(model, &options(unpacked)).unwrap();
            model.submit(&question()).unwrap();
            assert!(model.step().all(|(_, event)| event.is_ok()));
            damage(file);
            let (_, event) = model.step().next().unwrap();
            assert_names(event.unwrap_err(), file);
            assert_fails_for_good(&mut model, &question(), file);
        }
    }
}

#[test]
fn a_draft_model_and_an_embedder_fail_too() {
    for damage in DAMAGES {
        let (_folder, file) = copy_of_gguf();
        let mut model = load("llama.gguf", |options| {
            unpacked(options);
            options.speculation = Speculation::Draft(file.clone());
        });
        let mut embedder = Embedder::load_with(&file, &options(unpacked)).unwrap();
        damage(&file);
        assert_fails_for_good(&mut model, &question(), &file);
        assert_names(embedder.embed(&["a"]).unwrap_err(), &file);
    }
}

#[test]
fn an_adapter_fails_whether_it_changes_before_loading_or_after() {
    let mut lora = Source::new("lora");
    for (key, value) in [("general.architecture", "llama"), ("general.type", "adapter"), ("adapter.type", "lora")] {
        lora.metadata.set(key, value);
    }
    for (half, dims) in [("a", [128, 4]), ("b", [4, 128])] {
        lora.insert(format!("blk.0.attn_q.weight.lora_{half}"), Tensor::from_f32(&[0.1; 512]).reshape(&dims).unwrap());
    }
    for damage in DAMAGES {
        let folder = tempfile::tempdir().unwrap();
        let file = folder.path().join("lora.gguf");
        brisq_formats::write_gguf(&lora, &file, |_| ControlFlow::Continue(())).unwrap();
        let mut options = options(unpacked);
        options.adapters = vec![Adapter::lora(&file, 1.0).unwrap()];
        let mut model = Model::load_with(path("llama.gguf"), &options).unwrap();
        damage(&file);
        assert_fails_for_good(&mut model, &question(), &file);
        assert_names(Model::load_with(path("llama.gguf"), &options).unwrap_err(), &file);
    }
}

#[test]
fn a_projector_that_changes_before_the_first_image_fails_only_images() {
    let image = Image::from_bytes(png(48, 21, 1)).unwrap();
    let looking = request(Prompt::Chat(vec![Message::user("What?").with_image(image)]), 3, 0);
    for damage in DAMAGES {
        let folder = tempfile::tempdir().unwrap();
        let file = write(&projector("idefics3", 128), folder.path());
        let [mut mapped, mut read] = [true, false].map(|mmap| {
            load("llama", |options| {
                options.projector = Projector::File(file.clone());
                options.mmap = mmap;
            })
        });
        let mut untouched = load("llama", |options| options.projector = Projector::File(file.clone()));
        let expected = [&looking, &question()].map(|request| fresh_reply(&mut untouched, request).tokens);
        damage(&file);
        assert_fails_for_good(&mut mapped, &looking, &file);
        assert_eq!(fresh_reply(&mut mapped, &question()).tokens, expected[1]);
        assert_eq!(fresh_reply(&mut read, &looking).tokens, expected[0]);
    }
}

#[test]
fn a_model_that_is_not_mapped_needs_its_file_no_more() {
    let (_folder, file) = copy_of_gguf();
    let mut options = options(unpacked);
    options.mmap = false;
    let mut model = Model::load_with(&file, &options).unwrap();
    truncate(&file);
    let expected = fresh_reply(&mut load("llama.gguf", |_| {}), &question());
    assert_eq!(fresh_reply(&mut model, &question()).tokens, expected.tokens);
    #[cfg(target_os = "linux")]
    assert!(!fs::read_to_string("/proc/self/maps").unwrap().contains(file.to_str().unwrap()));
}

#[test]
fn replacing_the_file_by_a_rename_changes_nothing() {
    let (folder, file) = copy_of_gguf();
    let mut model = Model::load_with(&file, &options(unpacked)).unwrap();
    let before = fresh_reply(&mut model, &question());
    let other = folder.path().join("other");
    fs::write(&other, "another model").unwrap();
    fs::rename(other, &file).unwrap();
    assert_eq!(fresh_reply(&mut model, &question()).tokens, before.tokens);
}
