//! Answers that are worked out once.

use std::{cell::RefCell, hash::Hash, rc::Rc};

use rustc_hash::FxHashMap;

/// It keeps every answer, so the address of one can stand for it in another key.
pub(super) struct Memo<K, V>(RefCell<FxHashMap<K, Rc<V>>>);

impl<K, V> Default for Memo<K, V> {
    fn default() -> Self {
        Self(RefCell::default())
    }
}

impl<K: Hash + Eq + Clone, V> Memo<K, V> {
    pub fn get(&self, key: &K, work_out: impl FnOnce() -> V) -> Rc<V> {
        if let Some(known) = self.0.borrow().get(key) {
            return Rc::clone(known);
        }
        let value = Rc::new(work_out());
        self.0.borrow_mut().insert(key.clone(), Rc::clone(&value));
        value
    }
}
