//! What a subscriber of the `tracing` crate sees.

use std::collections::BTreeSet;
use std::sync::{Arc, Mutex};

use tracing::field::Field;
use tracing::span::{Attributes, Id, Record};
use tracing::{Event, Metadata, Subscriber};

use super::*;

#[derive(Debug, Default)]
struct Span {
    name: &'static str,
    parent: Option<u64>,
    fields: Vec<(&'static str, String)>,
    is_closed: bool,
}

/// A span's id is its position, counted from 1.
#[derive(Clone, Default)]
struct Collector(Arc<Mutex<Vec<Span>>>);

impl Subscriber for Collector {
    fn enabled(&self, metadata: &Metadata) -> bool {
        metadata.target() == "tegula"
    }

    fn new_span(&self, attributes: &Attributes) -> Id {
        let (name, parent) = (attributes.metadata().name(), attributes.parent().map(Id::into_u64));
        let mut span = Span { name, parent, ..Span::default() };
        attributes.record(&mut |field: &Field, value: &dyn std::fmt::Debug| {
            span.fields.push((field.name(), format!("{value:?}")))
        });
        let mut spans = self.0.lock().unwrap();
        spans.push(span);
        Id::from_u64(spans.len() as u64)
    }

    fn try_close(&self, id: Id) -> bool {
        self.0.lock().unwrap()[id.into_u64() as usize - 1].is_closed = true;
        true
    }

    fn record(&self, _: &Id, _: &Record) {}
    fn record_follows_from(&self, _: &Id, _: &Id) {}
    fn event(&self, _: &Event) {}
    fn enter(&self, _: &Id) {}
    fn exit(&self, _: &Id) {}
}

#[test]
fn a_run_is_a_span_that_holds_one_for_each_piece_of_its_steps() {
    let (mut p, collector) = (instance(busy(), 3), Collector::default());
    p.set_tracing(true);
    tracing::subscriber::with_default(collector.clone(), || run_busy(&mut p, 2).unwrap());
    let spans = collector.0.lock().unwrap();
    assert_eq!((spans[0].name, &spans[0].fields[..]), ("run", &[("pipeline", "\"busy\"".to_string())][..]));
    assert!(spans.iter().all(|span| span.is_closed));
    assert!(spans[1..].iter().all(|span| (span.name, span.parent) == ("step", Some(1))));

    let steps: BTreeSet<String> = spans[1..].iter().map(|span| span.fields[0].1.clone()).collect();
    assert_eq!(steps, p.trace().iter().map(|event| event.step.to_string()).collect());
    assert_eq!(spans.len(), 1 + p.trace().len());
}
