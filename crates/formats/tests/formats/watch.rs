//! Work that its caller can stop.

use std::ops::ControlFlow;
use std::sync::atomic::{AtomicBool, Ordering};

use brisq_formats::watch;

#[test]
fn each_report_gets_its_answer_and_none_is_heard_after_a_stop() {
    let stop = AtomicBool::new(false);
    let mut heard = Vec::new();
    let listen = |news: Option<u8>| {
        heard.extend(news);
        if news == Some(2) { ControlFlow::Break(()) } else { ControlFlow::Continue(()) }
    };
    let answers = watch(&stop, |report| [1, 2, 3].map(|news| report(news).is_break()), listen).unwrap();
    assert_eq!((answers, heard, stop.into_inner()), ([false, true, true], vec![1, 2], true));
}

#[test]
fn silent_work_can_be_stopped() {
    let stop = AtomicBool::new(false);
    let mut heard = Vec::new();
    let listen = |news: Option<u8>| {
        heard.push(news);
        ControlFlow::Break(())
    };
    let wait = || {
        while !stop.load(Ordering::Relaxed) {
            std::thread::yield_now();
        }
    };
    watch(&stop, |_| wait(), listen).unwrap();
    assert_eq!(heard, [None]);
}
